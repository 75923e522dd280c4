"""Support for an application's own tests."""

from .capturing import Captured, capture
from .exposition import ExpositionError, parse_metrics

__all__ = ["Captured", "ExpositionError", "capture", "parse_metrics"]
