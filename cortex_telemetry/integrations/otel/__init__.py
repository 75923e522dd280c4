"""The OpenTelemetry tracing API, implemented on our spans."""
