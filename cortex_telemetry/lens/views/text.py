"""Moved to ``lens.wording``."""

from ..wording import counted, dollars, padded, paint, width_of

__all__ = ["counted", "dollars", "padded", "paint", "width_of"]
