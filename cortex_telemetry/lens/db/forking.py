"""Keep SQLite connections from crossing a fork.

A child inherits SQLite's table of file locks but not the locks. Even a new connection there would
believe that it holds them, and could lose data. So all use of SQLite happens inside ``no_fork``,
and a fork waits for that use to end and closes the connections that are idle.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ... import hooks
from ..errors import StoreError

MAX_FORK_DELAY_SECONDS = 5.0
_POLL_SECONDS = 0.001

# Each closes a connection that stays open between uses. Change the set only inside no_fork().
closers: set[Callable[[], object]] = set()
# One entry for each open no_fork() block. A thread adds itself before it reads _forking, and a fork
# sets _forking before it reads this, so at least one of the two sees the other.
_users: list[int] = []
_forking = False
_one_fork_at_a_time = threading.RLock()
_gave_up_waiting = False
_inherited_a_connection = False


@contextmanager
def no_fork() -> Iterator[None]:
    if _inherited_a_connection:
        raise StoreError(
            f"This process was forked while the store had been busy for {MAX_FORK_DELAY_SECONDS:g} s, so it "
            "cannot use SQLite safely. Check the disk, and do not fork during a long query.",
            "forked_while_busy",
        )
    me = threading.get_ident()
    nested = me in _users
    _users.append(me)
    while _forking and not nested:
        _users.remove(me)
        time.sleep(_POLL_SECONDS)
        _users.append(me)
    try:
        yield
    finally:
        if me in _users:  # Not in a child that was forked inside the block.
            _users.remove(me)


def _before() -> None:
    global _forking, _gave_up_waiting
    _one_fork_at_a_time.acquire()
    _forking = _gave_up_waiting = True
    deadline = time.monotonic() + MAX_FORK_DELAY_SECONDS
    while _users:
        if time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)
    if not _inherited_a_connection:
        for close in list(closers):
            close()
    _gave_up_waiting = False


def _in_parent() -> None:
    global _forking
    _forking = False
    _one_fork_at_a_time.release()


def _in_child() -> None:
    global _forking, _inherited_a_connection, _one_fork_at_a_time
    _inherited_a_connection |= _gave_up_waiting
    _one_fork_at_a_time = threading.RLock()
    _users.clear()
    _forking = False


hooks.on_fork(before=_before, parent=_in_parent, child=_in_child)
