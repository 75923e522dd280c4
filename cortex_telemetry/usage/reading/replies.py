"""Read the usage of a whole reply, with the facts that only its headers or its request hold.

Nothing here raises. A reply that cannot be read gives a ``Reading`` without tokens.
"""

from __future__ import annotations

import json

from .bodies import Reading, read_body, report_unreadable, summed
from .counted import new_tuple
from .fields import Fields, each_of, fields_of, text
from .openai import CACHE_WRITE_12H
from .other_providers import read_bedrock_headers

_REQUEST_IDS = ("x-request-id", "request-id", "x-amzn-requestid", "mistral-correlation-id", "apim-request-id")
# Tools that Groq, Z.ai, Moonshot and Bedrock run within a chat, and leave out of its usage.
_PAID_TOOLS = ("browser_search", "code_interpreter", "web_search", "builtin_function", "nova_grounding")


def read_response(response: object) -> Reading:
    """The usage in an SDK's response object, a decoded JSON body, or an HTTP response that holds one."""
    try:
        fields = response if type(response) is dict else fields_of(response)
        reading = read_body(fields)
        return reading if reading.tokens else _read_wrapped(fields, reading)
    except Exception as error:
        report_unreadable(error)
        return Reading()


def _read_wrapped(response: Fields, reading: Reading) -> Reading:
    if headers := fields_of(response.get("ResponseMetadata")).get("HTTPHeaders"):  # boto3
        return with_headers(reading, fields_of(headers))
    if lines := read_batch_job(response):
        return summed(lines, "batch")._replace(response_id=text(response.get("name")), result_id="")
    # An SDK's raw response, or one of httpx or requests. A body that is still on the wire is left there.
    raw = response.get("http_response")
    http = response if raw is None else fields_of(raw)
    content = http.get("_content")
    if type(content) is not bytes:
        return reading
    return with_headers(read_body(fields_of(json.loads(content))), fields_of(http.get("headers")))


def read_batch_job(job: object) -> list[Reading]:
    """A reading for each result that a Gemini batch job holds inline, as JSON or as the SDK's object."""
    try:
        get = fields_of(job).get
        output = fields_of(get("response") or fields_of(get("metadata")).get("output") or get("output"))
        lines = fields_of(get("dest")).get("inlined_responses") or output.get("inlinedResponses")
        lines = each_of(lines) or each_of(fields_of(lines).get("inlinedResponses"))
        return [read_body(line) if line.get("response") else Reading(refused=True) for line in lines]
    except Exception as error:
        report_unreadable(error)
        return []


def with_headers(reading: Reading, headers: Fields) -> Reading:
    """Add the facts in an HTTP response's headers, which are looked up in lower case."""
    tokens, model, tier, response_id, request_id = reading[:5]
    for name in _REQUEST_IDS if request_id is None else ():
        if request_id := text(headers.get(name)):
            break
    # Azure's Responses API names the deployment in the body.
    model = text(headers.get("x-ms-served-model")) or model
    if tokens is None and (found := read_bedrock_headers(headers)):
        tokens, reading = found[0], reading._replace(operation=found[1])
    if headers.get("x-amzn-bedrock-performanceconfig-latency") == "optimized":
        tier = "optimized"
    elif tier is None:
        tier = text(headers.get("x-amzn-bedrock-service-tier") or headers.get("x-gemini-service-tier"))
    return new_tuple(Reading, (tokens, model, tier, response_id, request_id) + reading[5:])  # noqa: RUF005


def with_request(reading: Reading, request: Fields) -> Reading:
    """Add the fees that only the request's body shows."""
    get, tokens = request.get, reading.tokens
    if tokens is None:
        return reading
    fees = {}
    if tokens.cache_write and fields_of(get("prompt_cache_options")).get("ttl") == "12h":
        fees[CACHE_WRITE_12H] = tokens.cache_write
    if get("guardrailConfig"):
        fees["guardrail"] = 1
    if get("model") == "model-router":  # Azure's reply names the model that its router chose.
        fees["routed_tokens"] = tokens.input
    if get("messages") and (tools := get("tools") or get("toolConfig")) and not tokens.web_searches:
        for tool in each_of(tools) or each_of(fields_of(tools).get("tools")):
            if (kind := tool.get("type") or fields_of(tool.get("systemTool")).get("name")) in _PAID_TOOLS:
                fees[kind] = 1
    if not fees:
        return reading
    return reading._replace(unknown_counts=tuple(sorted({**fees, **dict(reading.unknown_counts)}.items())))
