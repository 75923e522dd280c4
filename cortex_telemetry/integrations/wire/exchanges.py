"""One HTTP exchange, in any HTTP library: whether it is a model request, and the tap for its reply."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ...calls.accounting import label
from ...calls.bodies import BodyWatch, EventWatch
from ...calls.budgets import BudgetExceeded
from ...calls.call import NOTHING, Witness
from ...calls.framing import ServerSentEvents, decoder_for, parsed
from ...calls.layers import WIRE, ending_of_error, ending_of_status
from ...calls.watches import Tap
from ...context.stacks import EXPORTING, capture
from ...metrics import builtin
from ...usage.reading.bodies import Reading
from ...usage.reading.hosts import host_of
from ...usage.reading.replies import with_headers, with_request
from ..patching import report_unknown_version, watched
from . import endpoints
from .results import ResultFetch, note_owner
from .witnesses import Fetch, Options, Request, sdk_request

# An SDK's subject, by a part of its User-Agent. One that ct.instrument() skips is skipped here too.
_SDK_AGENTS = {"OpenAI/Python": "openai", "Anthropic": "anthropic", "google-genai-sdk": "google-genai"}
_NO_OPTIONS = Options()
# The hosts of these providers also serve much that has nothing to do with models.
_CLOUDS = ("aws", "azure", "cloudflare", "google")


class Headers(Protocol):
    def get(self, name: str, /) -> Any: ...


class Exchange:
    """A model request on its way. Tell it either ``failed`` or ``answered``."""

    def __init__(self, witness: Witness, request: Request) -> None:
        self._witness, self._request = witness, request
        witness.announce()

    def failed(self, error: BaseException) -> None:
        if self._witness.owns_span:
            self._witness.fail(error)
        self._witness.close(ending_of_error(error))

    def answered(self, status: int, headers: Headers) -> Tap | None:
        """The tap that the body must pass through, if it has anything to tell."""
        witness, request = self._witness, self._request
        self._headers = headers
        content_type, operation = headers.get("content-type") or "", request.values["operation"]
        tap: Tap | None = None
        ending = None
        if not 200 <= status < 300:
            ending = ending_of_status(status)
            witness.values = {**witness.values, "status": status}
        elif "endpoint" in request.values:
            ending = "unknown_request"
        elif (decoder := decoder_for(content_type)) or request.body.get("stream") is True:
            tap = EventWatch(witness, decoder or ServerSentEvents(), self._amend, request.hides_usage)
        elif operation != "audio" or ("json" in content_type and not request.path.endswith("speech")):
            tap = BodyWatch(witness, self._amend)
        if tap is None:
            witness.report(with_headers(NOTHING, headers))
        witness.close(ending)
        return tap

    def _amend(self, reading: Reading) -> Reading:
        if "result_id" in self._witness.values or reading.pending:
            note_owner(reading.response_id, self._witness.fields)
        return with_request(with_headers(reading, self._headers), self._request.body)


def begin(
    library: str, method: str, url: Any, headers: Headers, content: Callable[[], Any]
) -> Exchange | ResultFetch | None:
    """Start watching an exchange, if it is a watched client's or goes to a model API.

    ``url`` has ``host`` and ``path``, and ``content`` gives the request's body. Only a budget raises.
    """
    try:
        around = sdk_request(capture()[2])
        if around is None and (library not in watched or EXPORTING.get()):
            return None
        host, path = url.host, url.path
        kind = endpoints.listed_as(method, path)
        if isinstance(around, Fetch):
            return ResultFetch(around.options, host, path, kind == endpoints.RESULT_LINES)
        if around is None:
            return None if kind is endpoints.FREE else _begin_plain(kind, host, path, headers, content)
        if not (endpoints.is_read(kind) or ("endpoint" in around.values and path.endswith(around.path))):
            return None  # such as a request for a fresh token
        if around.may_change or around.call.is_answered or host != around.host:
            request = Request(WIRE, around.options, kind, host, path, _body(content) or around.body, False)
            request.hides_usage = around.hides_usage
            return _noting_retry(request, request)
        return _noting_retry(Witness(WIRE, around.values, around.options.context), around)
    except BudgetExceeded:
        raise
    except Exception as error:
        report_unknown_version(library, error)
        return None


def is_of_an_unwatched_sdk(user_agent: str) -> bool:
    return any(part in user_agent and subject not in watched for part, subject in _SDK_AGENTS.items())


def _begin_plain(
    kind: str | None, host: str, path: str, headers: Headers, content: Callable[[], Any]
) -> Exchange | ResultFetch | None:
    provider = host_of(host).provider
    is_known_host = provider != host
    is_gap = is_known_host and (kind == endpoints.UNREAD or (kind is None and provider not in _CLOUDS))
    is_result = is_known_host and kind in (endpoints.RESULT, endpoints.RESULT_LINES)
    if not (is_result or is_gap or endpoints.is_read(kind)):
        return None
    if is_of_an_unwatched_sdk(headers.get("user-agent") or ""):
        return None
    if is_result:
        return ResultFetch(_NO_OPTIONS, host, path, kind == endpoints.RESULT_LINES)
    body = _body(content)
    # Any service can have a path such as /v1/messages, so one that is unknown must be asked for a model.
    if not (is_known_host or type(body.get("model")) is str or endpoints.model_in(path)):
        return None
    request = Request(WIRE, _NO_OPTIONS, kind, host, path, body)
    return _noting_retry(request, request)


def _body(content: Callable[[], Any]) -> Mapping[str, Any]:
    data = content()
    body = parsed(data) if isinstance(data, (bytes, str)) else None
    return body if type(body) is dict else {}


def _noting_retry(witness: Witness, request: Request) -> Exchange:
    earlier, call = witness.earlier_try, witness.call
    if earlier is not None and call.host is not None:
        witness.earlier_try = None
        status = earlier.values.get("status")
        if status is None or status >= 400:  # A redirect is no retry.
            call.retries += 1
            values, span = call.values(), call.host.span
            builtin.llm_retries_total.labels(label(values["provider"]), label(values.get("model"))).inc()
            span.set("retries", call.retries)
            facts = {"reason": "status", "status": status} if status else {"reason": "network"}
            span.event("retry", {"attempt": call.retries + 1, **facts})
    return Exchange(witness, request)
