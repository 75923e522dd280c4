"""Python imports this as it starts, because the ``run`` command put this folder on PYTHONPATH.

It is no part of the package, and any Python that the program starts may run it, however old.
"""

import json
import os
import sys


def _run_the_next_sitecustomize():  # type: () -> None
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


def _start():  # type: () -> None
    plan = json.loads(os.environ.get("CORTEX_TELEMETRY_RUN", "{}"))
    if plan and sys.version_info[:2] >= (3, 9):
        # The program's own environment may not have the package, and must not gain the rest of ours.
        sys.path.insert(0, plan["root"])
        try:
            __import__(plan["package"])
        finally:
            sys.path.remove(plan["root"])
        __import__(plan["package"] + ".integrations.unedited", fromlist=["start"]).start(plan)


if __name__ == "sitecustomize":
    try:
        _run_the_next_sitecustomize()
    finally:
        _start()
