"""Find the real packages, programs and data that tests run against.

A missing one skips the test on a laptop and fails it in CI. CI's runs on other interpreters install
no subject, and say so with WITHOUT_SUBJECTS=1.
"""

import importlib
import os
import shutil
from pathlib import Path

import pytest


def _missing(what):
    if os.environ.get("CI") and not os.environ.get("WITHOUT_SUBJECTS"):
        pytest.fail(f"{what} is not installed, and CI must have it")
    pytest.skip(f"needs {what}", allow_module_level=True)


def package(name):
    """Import a third-party module. Works at the top of a test module and inside a test."""
    if not os.environ.get("WITHOUT_SUBJECTS"):
        try:
            return importlib.import_module(name)
        except ImportError:
            pass
    _missing(name)


def program(name):
    """The path of a program on PATH."""
    path = not os.environ.get("WITHOUT_SUBJECTS") and shutil.which(name)
    return path or _missing(name)


def provider_responses():
    """The folder of recorded provider responses, which is not part of the repository."""
    folder = os.environ.get("PROVIDER_RESPONSES")
    if not folder:
        pytest.skip("PROVIDER_RESPONSES is not set")
    return Path(folder)
