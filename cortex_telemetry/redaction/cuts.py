"""Report a value that was cut or could not be read.

``health`` masks its warnings with this package, so this package cannot import it. It sets ``report``.
"""


def report(kind: str, reason: str, amount: int = 1, detail: str = "") -> None:
    """``health.drop``, once ``health`` is imported."""
