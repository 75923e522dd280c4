"""The current span, attribution and agent frame, and how they follow the flow of control."""
