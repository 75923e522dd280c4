import pytest

from tests.support.bridge import installed_bridge


@pytest.fixture(scope="module", autouse=True)
def provider():
    with installed_bridge() as installed:
        yield installed


@pytest.fixture(scope="module")
def tracer(provider):
    return provider.get_tracer("library")
