"""OTLP over HTTP: spans, metrics, and usage as log records, in JSON or protobuf."""
