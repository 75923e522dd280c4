"""The earlier path of ``system``."""

from .system import *  # noqa: F403
