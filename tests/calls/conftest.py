from tests.support.billing import mock, seen

__all__ = ["mock", "seen"]
