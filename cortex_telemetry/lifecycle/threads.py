"""Start the package's background threads, where the platform has any."""

from __future__ import annotations

import sys

from .. import health
from . import stopping

TYPE_CHECKING = False
if TYPE_CHECKING:
    import threading
    from collections.abc import Callable


def start_thread(target: Callable[[], object], name: str) -> threading.Thread | None:
    """Start a daemon thread. Where the platform allows none, say so once and return None."""
    import signal
    import threading

    def run() -> None:
        # An application that restored SIGPIPE's default must not die of a socket that we write to.
        if hasattr(signal, "pthread_sigmask") and not threads_are_greenlets():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        target()

    thread = threading.Thread(target=run, name=f"cortex-telemetry-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        # Python 3.12 and later start no thread during exit, which is no fault of the platform.
        if not stopping.is_exiting():
            health.fail(
                "lifecycle",
                "no_thread",
                f"Cannot start a thread ({error}), so nothing runs in the background. "
                "Call flush() to deliver on your own thread.",
            )
        return None
    return thread


def threads_are_greenlets() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))
