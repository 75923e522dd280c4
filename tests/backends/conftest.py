import pytest

import cortex_telemetry as ct
from tests.support.otlp import Receiver


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
        receiver.answer = None
        ct.shutdown(timeout=1)


@pytest.fixture
def otlp(receiver):
    """Configure the backend to send spans and usage to ``receiver``. Keywords add or replace settings."""

    def configure(**settings):
        defaults = {"backend": "otlp", "otlp_endpoint": receiver.url, "otlp_signals": "traces,logs"}
        ct.configure(**{**defaults, **settings})

    return configure
