"""Find the generator, if any, whose ``with`` statement is opening a block."""

from __future__ import annotations

import sys

from .stacks import Hold, holds, settle, unsettled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_GENERATOR = 0x20 | 0x200  # inspect.CO_GENERATOR and CO_ASYNC_GENERATOR
# Functions that open a block for their caller. A generator that one of them advances is a context manager.
_ENTERING = frozenset(("__enter__", "__aenter__", "enter_context", "enter_async_context"))
# A generator that one of these advances needs no Hold. The wrappers in ``decorators`` swap the stacks at each
# yield, and a pytest fixture's block is meant to cover the test.
_NEED_NO_HOLD = frozenset(("isolated_generator", "call_fixture_func"))
_frame_at = sys._getframe


def hold() -> Hold | None:
    """Call this from ``__enter__``, before any stack changes. Release a result after the block closes."""
    try:
        frame: Any = _frame_at(2)
        while True:
            code = frame.f_code
            if code.co_name in _ENTERING:
                frame = frame.f_back
            elif not code.co_flags & _GENERATOR:
                break
            elif (driver := _driver_of(frame)).f_code.co_name in _ENTERING:
                frame = driver
            elif driver.f_code.co_name in _NEED_NO_HOLD:
                break
            else:
                return _hold(frame)
    except (ValueError, AttributeError):  # The call stack ended: C code began this thread or greenlet.
        pass
    if unsettled:
        settle()
    return None


def _driver_of(generator: FrameType) -> FrameType:
    """The frame that receives the generator's items, past any ``yield from``."""
    from opcode import opname

    frame = generator
    while (caller := frame.f_back) is not None:
        frame, code = caller, caller.f_code
        if not code.co_flags & 0x20 or opname[code.co_code[frame.f_lasti]] not in ("SEND", "YIELD_FROM"):
            break
    return frame


def _hold(generator: FrameType) -> Hold:
    from . import handoffs

    handoffs.install()
    held = holds.get(generator) or Hold(generator)
    held.blocks += 1
    settle()
    return held
