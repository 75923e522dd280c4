import gc

import pytest

from tests.support.frameworks import model  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def collected_garbage():
    """LiteLLM leaves tasks on closed loops. On CPython 3.11, collecting one inside ast.parse breaks that."""
    yield
    gc.collect()
