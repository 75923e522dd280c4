"""The OTLP wire format, in JSON and protobuf. Nothing here does I/O."""
