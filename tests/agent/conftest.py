import pytest

import cortex_telemetry as ct
from tests.support.billing import use_acme_prices


@pytest.fixture
def seen():
    """What the test records, with acme-1 priced."""
    use_acme_prices(backend="none")
    with ct.testing.capture() as captured:
        yield captured
