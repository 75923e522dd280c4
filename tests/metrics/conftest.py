import pytest

import cortex_telemetry as ct
from tests.support.metrics import consoles


@pytest.fixture
def registry():
    return ct.CollectorRegistry()


@pytest.fixture
def console(tmp_path):
    with consoles(tmp_path) as start:
        yield start
