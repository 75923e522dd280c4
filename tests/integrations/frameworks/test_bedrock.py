import asyncio
import json

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.agent_models import SECRET, TOOL, paths, prompt
from tests.support.frameworks import MODEL, failed, for_both_tenants, named
from tests.support.providers import MockProvider, Reply

boto3 = subjects.package("boto3")
Config = subjects.package("botocore.config").Config

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
SESSION = boto3.Session("test", "test")


def client_of(model, region="us-east-1"):
    retries = Config(retries={"mode": "standard", "total_max_attempts": 2})
    return SESSION.client("bedrock-runtime", region, endpoint_url=model.url, config=retries)


def messages(tenant="acme"):
    return [{"role": "user", "content": [{"text": prompt(tenant)}]}]


def body(tenant="acme"):
    return json.dumps({"messages": [{"role": "user", "content": prompt(tenant)}]})


def converse(client, tenant):
    assert client.converse(modelId=CLAUDE, messages=messages(tenant))["stopReason"] == "end_turn"


def converse_stream(client, tenant):
    assert len(list(client.converse_stream(modelId=CLAUDE, messages=messages(tenant))["stream"])) == 5


def invoke(client, tenant):
    assert json.load(client.invoke_model(modelId=CLAUDE, body=body(tenant))["body"])["role"] == "assistant"


def invoke_stream(client, tenant):
    events = list(client.invoke_model_with_response_stream(modelId=CLAUDE, body=body(tenant))["body"])
    assert json.loads(events[-1]["chunk"]["bytes"])["type"] == "message_stop"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("ask", [converse, converse_stream, invoke, invoke_stream])
def test_each_request_is_one_priced_row(model, recorder, ask, is_async):
    ct.uninstrument()
    client = client_of(model)
    ct.instrument(only=["boto3"])

    async def in_a_thread(tenant):
        await asyncio.to_thread(ask, client, tenant)

    for_both_tenants(in_a_thread if is_async else lambda tenant: ask(client, tenant))
    model.assert_billed(recorder)
    assert paths(recorder) == ["llm_call"] * 2
    assert {(row.provider, row.requested_model, row.streamed) for row in recorder.usage} == {
        ("aws", CLAUDE, "stream" in ask.__name__)
    }
    for span in recorder.spans:  # $3.30 and $16.50 a million: a profile for one geography costs 10% more.
        assert span.attributes["cost_usd"] == pytest.approx(span.attributes["tokens_in"] * 3.3e-6 + 16.5e-4)


def test_an_agent_s_calls_are_under_its_turn_around_a_failing_tool(model, recorder):
    client = client_of(model)
    tools = {"tools": [{"toolSpec": {"name": TOOL, "inputSchema": {"json": {}}}}]}

    def agent(tenant):
        with ct.agent_turn():
            asked = client.converse(modelId=CLAUDE, messages=messages(tenant), toolConfig=tools)
            with pytest.raises(LookupError), ct.tool_execution(TOOL):
                raise LookupError
            result = {"toolResult": {"toolUseId": "use", "content": [{"text": "No"}], "status": "error"}}
            history = [*messages(tenant), asked["output"]["message"], {"role": "user", "content": [result]}]
            client.converse(modelId=CLAUDE, messages=history, toolConfig=tools)

    for_both_tenants(agent)
    model.assert_billed(recorder)
    assert paths(recorder, "acme") == [
        f"agent_turn > {name}" for name in ("llm_call", "tool_execution", "llm_call")
    ]
    assert failed(recorder) == ["tool_execution"] * 2


def test_a_body_that_is_never_read_is_billed_with_its_details(model, recorder):
    model.reply = Reply(cache_write=400, cache_write_1h=400)
    with ct.usage_context(tenant_id="acme"):
        response = client_of(model, "eu-west-1").invoke_model(modelId=CLAUDE, body=body())
    model.assert_billed(recorder)
    assert (recorder.usage[0].tokens.cache_write_1h, recorder.usage[0].service_tier) == (
        400,
        "standard-regional",
    )
    assert json.loads(b"".join(response["body"].iter_chunks(7)))["id"] == "msg_1"


@pytest.mark.parametrize(("status", "lost"), [(429, []), (504, ["failed"])])
def test_each_try_is_an_exchange_of_its_own(model, recorder, monkeypatch, status, lost):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0.001)
    model.script(Reply(status=status))
    converse(client_of(model), "acme")
    assert named(recorder, "llm_call")[0].attributes["retries"] == 1
    assert [row.incomplete for row in recorder.usage] == [*lost, None]


def test_a_refusal_is_an_error_with_no_row(model, recorder):
    model.reply, client = Reply(status=400), client_of(model)
    with pytest.raises(client.exceptions.ClientError):
        converse(client, "acme")
    assert (failed(recorder), recorder.usage) == (["llm_call"], [])


def test_a_stream_that_is_closed_early_is_incomplete(model, recorder):
    stream = client_of(model).converse_stream(modelId=CLAUDE, messages=messages())["stream"]
    next(iter(stream))
    stream.close()
    assert ct.flush()
    assert [row.incomplete for row in recorder.usage] == ["abandoned"]


@pytest.mark.parametrize("form", ["converse", "invoke", "stream"])
def test_the_application_s_own_llm_call_stays_one_row(model, recorder, form):
    client = client_of(model)
    with ct.usage_context(tenant_id="acme"), ct.llm_call("bedrock", CLAUDE) as call:
        if form == "stream":
            list(call.stream(client.converse_stream(modelId=CLAUDE, messages=messages())["stream"]))
        elif form == "invoke":
            call.record(client.invoke_model(modelId=CLAUDE, body=body()))
        else:
            call.record(client.converse(modelId=CLAUDE, messages=messages()))
    model.assert_billed(recorder)


def test_a_budget_is_raised_as_itself(model):
    client = client_of(model)
    with ct.budget(usd=0.005), pytest.raises(ct.BudgetExceeded):
        while True:
            client.converse(modelId=MODEL, messages=messages())
    assert len(model.requests) == 2


def test_a_stream_that_is_left_at_its_usage_has_its_row_at_once(model, recorder):
    with ct.usage_context(tenant_id="acme"):
        stream = client_of(model).converse_stream(modelId=CLAUDE, messages=messages())["stream"]
    events = iter(stream)
    assert any("metadata" in event for event in events)
    model.assert_billed(recorder)


def test_a_paid_request_to_the_agent_runtime_is_a_gap(model, recorder):
    model.reply = Reply(body={"output": {"text": "Yes"}, "sessionId": "s1"})
    client = SESSION.client("bedrock-agent-runtime", "us-east-1", endpoint_url=model.url)
    client.retrieve_and_generate(input={"text": "Is it sunny?"})
    assert ct.flush()
    assert [(row.provider, row.incomplete) for row in recorder.usage] == [("aws", "unknown_request")]


@pytest.mark.parametrize("ask", [converse, converse_stream, invoke, invoke_stream])
def test_a_refusal_quotes_nothing_on_the_application_s_span(model, recorder, ask):
    with MockProvider() as provider:
        provider.reply = Reply(status=400, body={"message": f"Cannot answer {SECRET} here"})
        client = client_of(provider)
        with pytest.raises(client.exceptions.ClientError, match=SECRET), ct.span("answer"):
            ask(client, "acme")
    assert "answer" in failed(recorder) and SECRET not in repr(recorder.spans)
