"""Fuzz each parser with atheris: ``python -m tests.fuzz SECONDS [TARGET ...]``.

A target is a module in this folder with ``SEEDS`` and ``check(data)``. A crash, or an input that takes
over 5 s, stops its run, and the input is left in the folder that the report names.
"""

import importlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzz import targets


def fuzz_here(name, seconds, folder):
    import atheris

    logging.disable()
    # The package loads lazily, so the import hook stays on for the whole run.
    with atheris.instrument_imports(include=["cortex_telemetry"]):
        target = importlib.import_module(f"tests.fuzz.{name}")
        for number, seed in enumerate(target.SEEDS):
            Path(folder, f"seed-{number}").write_bytes(seed)
            target.check(seed)
        options = [f"-max_total_time={seconds}", "-timeout=5", f"-artifact_prefix={folder}/"]
        atheris.Setup([name, folder, *options], lambda data: target.check(data))
        atheris.Fuzz()


def fuzz_in_a_process(name, seconds):
    folder = tempfile.mkdtemp(prefix=f"fuzz-{name}-")
    command = [sys.executable, "-m", "tests.fuzz", "--here", name, seconds, folder]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    lines = done.stdout.splitlines()
    if done.returncode:
        print(f"{name}: FAILED, see {folder}", *lines[-30:], sep="\n", flush=True)
    else:
        shutil.rmtree(folder)
        print(f"{name}: {lines[-1]}", flush=True)
    return done.returncode


if sys.argv[1] == "--here":
    fuzz_here(*sys.argv[2:])
else:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(
            any(list(pool.map(lambda name: fuzz_in_a_process(name, sys.argv[1]), sys.argv[2:] or targets())))
        )
