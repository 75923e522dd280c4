"""The layers that can see a provider request, and the ways in which a request can end."""

from __future__ import annotations

from functools import lru_cache

from ..redaction import exceptions
from ..usage.reading.bodies import Reading


class Layer:
    """The lower ``distance`` is, the nearer the layer is to the wire, and the better its counts."""

    __slots__ = ("distance", "name")
    # Whether any library reports calls. Recent calls are kept only for those, as they slow the collector.
    has_libraries = False

    def __init__(self, name: str, distance: int) -> None:
        self.name, self.distance = name, distance


WIRE = Layer("wire", 0)  # one HTTP exchange, or one response on a WebSocket
SDK = Layer("sdk", 1)  # one method of a provider's client, with its retries
USER = Layer("llm_call", 2)
BRIDGED, FRAMEWORK = 3, 4


@lru_cache(maxsize=256)
def library_layer(name: str, distance: int) -> Layer:
    """The layer of one library's bridged spans (``BRIDGED``) or callbacks (``FRAMEWORK``)."""
    Layer.has_libraries = True
    return Layer(name, distance)


# A witness ends with None for a whole reply, a reason from usage.reasons.INCOMPLETE, or one of these.
REFUSED = "refused"  # The provider did no work.
COVERED = "covered"  # There was no request, as with a cache hit, or another call has its row.
# The status label of llm_calls_total, by ending. Any other ending is a success.
OUTCOMES: dict[str | None, str] = {
    **dict.fromkeys((REFUSED, "failed", "stream_error"), "error"),
    **dict.fromkeys(("cancelled", "abandoned"), "cancelled"),
}

# A gateway that gave up says nothing about the work behind it. Any other error status is a refusal.
_UNCERTAIN_STATUSES = frozenset((408, 499, 502, 504, 524))
# The errors with which HTTP libraries and sockets say that they sent nothing.
_NEVER_SENT = frozenset(
    "BudgetExceeded ClientConnectorError ConnectError ConnectionRefusedError ConnectTimeout "
    "ConnectTimeoutError EndpointConnectionError gaierror LocalProtocolError NewConnectionError PoolTimeout "
    "ProxyError SSLCertVerificationError UnsupportedProtocol".split()
)
_MAX_CAUSES = 8


def ending_of_reply(reading: Reading) -> str | None:
    """For a whole reply, which may say that the work failed, or still goes on."""
    return REFUSED if reading.refused else "pending" if reading.pending else None


def ending_of_status(status: int) -> str:
    """For an HTTP status that is no success."""
    return "failed" if status in _UNCERTAIN_STATUSES else REFUSED


def ending_of_error(error: BaseException) -> str:
    """For a request that raised before it had a reply."""
    if not exceptions.is_failure(error):
        return "cancelled"
    status = http_status(error)
    if status is not None and status >= 400:
        return ending_of_status(status)
    cause: object = error
    for _ in range(_MAX_CAUSES):
        if not isinstance(cause, BaseException):
            break
        if any(kind.__name__ in _NEVER_SENT for kind in type(cause).__mro__):
            return REFUSED
        cause = cause.__cause__ or next(iter(cause.args), None)
    return "failed"


def http_status(source: object) -> int | None:
    """The status on an HTTP response, or on the error that a library raised for one."""
    try:
        response = getattr(source, "response", None)
        found = (
            getattr(source, "status_code", None),
            getattr(source, "code", None),
            getattr(source, "status", None),
            response["ResponseMetadata"]["HTTPStatusCode"]
            if type(response) is dict
            else getattr(response, "status_code", None),
        )
    except Exception:
        return None
    return next((status for status in found if isinstance(status, int) and 100 <= status < 600), None)
