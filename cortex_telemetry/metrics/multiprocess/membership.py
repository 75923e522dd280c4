"""Decide which group this process is in, so that a scrape of any member shows them all.

There are three kinds of group: the processes that name one folder; a gunicorn, uvicorn or Celery
master with its workers; and any program that serves its metrics, with the children that it starts.
The write path knows nothing of this. ``member`` and ``folder`` load only when there is a group.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from functools import partial
from itertools import count, islice
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

from ... import health, hooks
from ...config import settings
from ...lifecycle import children, watching
from .. import peer
from ..model import CUMULATIVE, Table
from ..registry import REGISTRY, CollectorRegistry
from . import fork_baseline, masters

if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping

    from .helper_gauges import HelperGauges
    from .member import Member
    from .snapshots import Slot, Snapshot

# A group is the path of its folder, or the pid of its master.
_group: str | int | None = None
_member: Member | None = None
# A process that comes back to a group must be the same member, or its counts would be added twice.
_members: dict[str | int, Member] = {}
# True in a group of a program and its children. There the main process's gauges get no pid label.
_led_by_program = False
_helper_gauges: HelperGauges | None = None
# The pid of the program that serves this subprocess's metrics. A master here joins that group too.
_followed: int | None = None

_started = False
# For a child to know its parent, which may have ended by the time that it looks.
_forking_pid = 0
_directory: str | None = None
# The registries that are merged. Members match them up by slot.
_registries: MutableMapping[Slot, CollectorRegistry] = weakref.WeakValueDictionary([(0, REGISTRY)])
# The registries that were filled while the application loaded, each with the module that did it.
_loaded_by: MutableMapping[CollectorRegistry, str] = weakref.WeakKeyDictionary()
_servers: weakref.WeakSet[Any] = weakref.WeakSet()
# The ports that this process listens on, and those that its parent does.
ports: set[int] = set()
_parent_ports: set[int] = set()
# Guards joining and leaving.
_lock = threading.RLock()
_UNCHANGED: Any = object()
_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def start(directory: str | None = _UNCHANGED) -> None:
    """Join this process's group, if it has one. ``directory`` is the multiprocessDir setting."""
    global _started, _directory
    with _lock:
        _started = True
        if directory is not _UNCHANGED:
            _directory = directory
        named = _directory or os.environ.get(_VARIABLE)
        if named:
            _join(os.path.abspath(named))
            return
        if isinstance(_group, str) or (_is_host() and not _servers):
            publish()
            _leave()
        if (_member is None or _led_by_program) and (master := masters.find()):
            _join(_followed or master)


def start_if_grouped(registry: CollectorRegistry = REGISTRY) -> None:
    """``registry`` has a new instrument, which the application's own route may serve."""
    if registry not in _loaded_by and (module := masters.loading_module()):
        _loaded_by[registry] = module
        if process := _process_being_spawned():
            # multiprocessing drops this object once the child knows whose worker it is.
            weakref.finalize(process, _join_as_loaded).atexit = False
    _join_as_loaded()


def _join_as_loaded() -> None:
    """Every worker of a web server loads the same registries. One that a request makes is its own."""
    with _lock:
        for registry, module in list(_loaded_by.items()) if masters.find_web() else ():
            if registry not in _registries.values():
                names = (f"{module} {number}" for number in count())
                _registries[next(name for name in names if name not in _registries)] = registry
                registry._is_pushed_alone = True
                _point_registries()
        if not _started and (os.environ.get(_VARIABLE) or masters.find()):
            start()


def _process_being_spawned() -> Any:
    """A spawned child imports the main module first, and learns of its group after that."""
    module = sys.modules.get("multiprocessing.process")
    process = module and module.current_process()
    return process if getattr(process, "_inheriting", False) else None


def share(registry: Any, server: object) -> None:
    """Have ``registry`` show the whole group, with any children started while ``server`` exists."""
    with _lock:
        _servers.add(server)
        if isinstance(registry, CollectorRegistry):
            registry._is_pushed_alone = False
            if registry not in _registries.values():
                _registries[next(slot for slot in count() if slot not in _registries)] = registry
        start()
        _point_registries()
        _invite_children()


def stop_sharing(server: object) -> None:
    _servers.discard(server)


def follow(program: int, port: int) -> None:
    """Join the group of a program that serves on ``port``, and of which this is a subprocess."""
    global _followed
    with _lock:
        _followed = program
        _accept(program, True, {port})


def publish() -> None:
    """Publish this process's snapshot now, if it is in a group."""
    if _member is not None:
        _member.publish()


def may_stand_by() -> bool:
    """Whether a port that is in use may be another member's."""
    return bool(_process_being_spawned()) or (_member is not None and not _is_host())


def others_serve(port: int) -> bool:
    return _member is not None and port in _member.ports_of_others()


def serve_on(port: int) -> None:
    """Note a port that this process has opened."""
    ports.add(port)
    # With a port for each process, each is scraped, and merging would count everything several times.
    if _led_by_program and _parent_ports and port not in _parent_ports:
        with _lock:
            _leave()


def _is_host() -> bool:
    return _led_by_program and _group == os.getpid()


def _join(group: str | int, led_by_program: bool = False) -> None:
    global _group, _member, _led_by_program
    if not led_by_program:
        _show_inherited_gauges()
    if group == _group:
        _led_by_program = _led_by_program and led_by_program
        return
    try:
        from .folder import Folder, PrivateFolder
        from .member import Member
    except ImportError as error:
        health.fail(
            "multiprocess", "unavailable", f"Each scrape shows one process only, because of: {error}."
        )
        return
    if _member is not None:
        _member.publish()
        _member.pause()
    if group != os.getpid():  # A master's own parent is outside its group.
        fork_baseline.disown()
    if group not in _members:
        _members[group] = Member(Folder(group) if isinstance(group, str) else PrivateFolder(group), _snapshot)
    _group, _member, _led_by_program = group, _members[group], led_by_program
    hooks.on_stop(_stop)
    watching.watch()
    _point_registries()
    _invite_children()
    _member.start()


def _leave() -> None:
    global _group, _member, _led_by_program
    if _member is not None:
        _member.pause()
    _group, _member, _led_by_program = None, None, False
    _show_inherited_gauges()
    _point_registries()


def _show_inherited_gauges() -> None:
    global _helper_gauges
    if _helper_gauges is not None:
        _helper_gauges.release()
    _helper_gauges = None


def _point_registries() -> None:
    for slot, registry in list(_registries.items()):
        registry._merged = partial(_member.merged, slot) if _member else None


def _snapshot() -> Snapshot:
    from .snapshots import Entry, Snapshot

    def own_part(table: Table) -> Table:
        return hidden.own_part(table) if hidden else table

    if _helper_gauges and _helper_gauges.is_orphan():  # The program has become a daemon, and this is it.
        _show_inherited_gauges()
    hidden, registries = _helper_gauges, list(_registries.items())
    entries = [
        Entry(slot, False, own_part(table))
        for slot, registry in registries
        for table in registry._tables(with_peer=True)
    ]
    return Snapshot(entries, "" if _is_host() else str(os.getpid()), sorted(ports))


def _stop(deadline: float, exiting: bool) -> None:
    if _member is not None:
        _member.stop(exiting)


def _instruments() -> list[Any]:
    return [family for registry in list(_registries.values()) for family in registry._instruments()]


def expect_child() -> None:
    """A child is about to start. If its counts should show, there must be a group for it."""
    with _lock:
        if _member is None or _led_by_program:
            start()
        if _member is None and _servers:
            _join(os.getpid(), led_by_program=True)


def _invite_children() -> None:
    import multiprocessing.process  # noqa: F401

    invitation: Any = _Invitation()
    children.pass_to_children(invitation, key="metrics")


class _Invitation:
    """Pickled just as ``multiprocessing`` spawns a child, where it arrives as a call of ``_accept``."""

    def __reduce__(self) -> tuple[Any, ...]:
        expect_child()
        return partial, (_accept, _group, _led_by_program, ports | _parent_ports)


def _accept(group: str | int | None, led_by_program: bool, parent_ports: set[int]) -> None:
    global _directory, _started
    if group is not None and _member is None:
        _started = True
        _directory = group if isinstance(group, str) else None
        _parent_ports.update(parent_ports)
        if led_by_program:
            _hide_inherited_gauges(os.getppid())
        _join(group, led_by_program)


def _hide_inherited_gauges(host: int) -> None:
    global _helper_gauges
    from .helper_gauges import HelperGauges

    _show_inherited_gauges()
    _helper_gauges = HelperGauges(_instruments(), host)


def _forks_to_exec() -> bool:
    """The subprocess module runs fork hooks when it is given a preexec_fn, and gevent's always does."""
    callers = islice(walk_stack(sys._getframe()), 8)
    return any(frame.f_globals.get("__name__") in ("subprocess", "gevent.subprocess") for frame, _ in callers)


def _before_fork() -> None:
    global _forking_pid
    _forking_pid = os.getpid()
    if _loaded_by and masters.find():  # A program can declare its metrics first, and then become a master.
        _join_as_loaded()
    if _started and not _forks_to_exec():
        expect_child()
        publish()


def _after_fork() -> None:
    global _lock, _member, _group
    _lock = threading.RLock()
    for member in _members.values():
        member.forget()
    _members.clear()
    _parent_ports.update(ports)
    ports.clear()
    parent, _member = _member, None
    if not _started or _forks_to_exec():
        _group = None
    elif parent is not None and _group is not None:
        _start_from_zero(in_group=True)
        if _led_by_program:
            _hide_inherited_gauges(_forking_pid)
        _member = _members[_group] = parent.child()
        os._exit = _publishing_first(os._exit)  # type: ignore[assignment]
    elif "otlp" in settings.active.backend:  # The collector adds up the processes.
        _start_from_zero(in_group=False)
    _point_registries()


def _publishing_first(leave: Callable[[int], None]) -> Callable[[int], None]:
    """A child that is forked for one job, as in RQ, ends through ``os._exit`` before its thread publishes."""

    def _exit(status: int) -> None:
        try:
            if os.getpid() == child:  # Its own children wrap this again.
                publish()
        finally:
            leave(status)

    child = os.getpid()
    return _exit


def _start_from_zero(in_group: bool) -> None:
    """The parent reports what it counted. Other gauges keep their values, which are often settings."""
    for registry in list(_registries.values()):
        peer.start_from_zero(registry._foreign())
    for family in _instruments():
        if family._type in CUMULATIVE:
            for series in family._series.copy().values():
                series._start(family)
        elif in_group and family._shape.mode.endswith("sum"):
            for series in family._series.copy().values():
                series._cells = [0.0]


hooks.on_fork(before=_before_fork, child=_after_fork)
