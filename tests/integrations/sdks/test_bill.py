"""The bill is right from the real SDKs to the ``cost`` command."""

import asyncio
import gc
import pathlib
from datetime import datetime, timedelta, timezone

import pytest

import cortex_telemetry as ct
from cortex_telemetry.calls import accounting
from tests.support.billing import bill, command_json, spend, use_acme_prices
from tests.support.clients import acme_client, ask, plain_client, send
from tests.support.otlp import Receiver
from tests.support.providers import MockProvider, Reply

SDKS = ("openai", "responses", "anthropic", "gemini")
each_sdk = pytest.mark.parametrize("sdk", SDKS)


@pytest.fixture
def mock():
    use_acme_prices()
    with MockProvider() as provider:
        yield provider


def both_ways(sdk, mock, reply, **options):
    """Two calls with this reply: one whole and one streamed."""
    mock.reply, client = reply, acme_client(sdk, mock)
    for stream in (False, True):
        ask(sdk, client, stream, **options)


def test_no_content_is_stored_or_exported(mock):
    """With capture off, neither prompt nor reply is in any byte, and the bill still is."""

    @ct.traced
    def converse(sdk, prompt):
        for asynchronous, stream in [(False, False), (False, True), (True, False), (True, True)]:
            ask(sdk, acme_client(sdk, mock, asynchronous), stream, asynchronous)
        with ct.llm_call("acme", "acme-1", prompt=prompt) as call:
            call.record(ask(sdk, plain_client(sdk, mock)))
        return prompt

    plain_client(SDKS[0], mock)  # Skips now, if it must, and not with a backend running.
    mock.reply = Reply(text="The violet-otter lives here.")
    with Receiver() as receiver:
        use_acme_prices(backend=["lens", "otlp"], otlp_endpoint=receiver.url)
        for sdk in SDKS:
            converse(sdk, "violet-otter")
        assert bill() == {"acme": spend(20, 20_000, 2000, "0.06")}
        assert ct.shutdown()
        assert len(receiver.spans()) == 24
        assert "violet-otter" not in repr([request.document() for request in receiver.requests])
    assert not any(b"violet-otter" in path.read_bytes() for path in pathlib.Path().glob("lens.db*"))


@each_sdk
def test_cached_tokens_are_counted_once(mock, sdk):
    """10,000 input of which 8,000 are cached cost $0.0106 in every format."""
    both_ways(sdk, mock, Reply(input=10_000, cache_read=8000, output=500))
    assert bill() == {"acme": spend(2, 20_000, 1000, "0.0212")}


@pytest.mark.parametrize("sdk", ["openai", "responses", "gemini"])
def test_reasoning_tokens_are_output(mock, sdk):
    """900 output of which 700 are reasoning cost $0.011."""
    both_ways(sdk, mock, Reply(input=1000, output=900, reasoning=700))
    assert bill() == {"acme": spend(2, 2000, 1800, "0.022")}


def test_running_totals_are_not_added_up(mock):
    """Output totals of 1, 20, 45 and 60 mean 60."""
    mock.reply = Reply(input=400, output=60, output_totals=(20, 45))
    ask("anthropic", acme_client("anthropic", mock), stream=True)
    assert bill() == {"acme": spend(1, 400, 60, "0.0014")}


def assert_one_incomplete_call(sdk):
    known = {"anthropic": (1000, 1, "0.00201"), "gemini": (1000, 0, "0.002")}.get(sdk, (0, 0, "0"))
    assert bill() == {"acme": spend(1, *known, incomplete=1)}
    [span] = command_json("trace", "last")["spans"]
    assert span["attributes"]["incomplete"] in ("abandoned", "cancelled") and span["status"] != "error"
    assert ("tokens_in" in span["attributes"]) == (sdk in ("anthropic", "gemini"))


# Gemini's streams are generators, with no `with` block.
WAYS = [(sdk, way) for sdk in SDKS for way in ("leave", "close", "drop") if (sdk, way) != ("gemini", "leave")]


@pytest.mark.parametrize(("sdk", "way"), WAYS)
def test_an_abandoned_stream_is_one_incomplete_call(mock, sdk, way):
    """The caller reads 2 chunks, then leaves the block, closes the stream or drops it."""
    client = acme_client(sdk, mock)
    stream = send(sdk, client, stream=True)
    next(stream), next(stream)
    if way == "leave":
        with stream:
            pass
    elif way == "close":
        stream.close()
    else:
        del stream
    assert_one_incomplete_call(sdk)


@pytest.mark.parametrize(("sdk", "way"), WAYS + [(sdk, "cancel") for sdk in SDKS])
def test_an_abandoned_async_stream_is_one_incomplete_call(mock, sdk, way, caplog):
    """The same in a task, which may also be cancelled."""
    mock.reply = Reply(pause=5 if way == "cancel" else 0)

    async def main():
        client = acme_client(sdk, mock, asynchronous=True)
        stream = await send(sdk, client, True, True)
        await stream.__anext__()
        if way == "leave":
            async with stream:
                pass
        elif way == "close":
            await (stream.aclose() if sdk == "gemini" else stream.close())
        elif way == "cancel":
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(stream.__anext__(), 0.02)
        else:
            del stream
            gc.collect()
            await asyncio.sleep(0.05)  # The loop closes dropped async generators.
        assert_one_incomplete_call(sdk)

    asyncio.run(main())
    assert not [record for record in caplog.records if record.name == "asyncio"]


@pytest.mark.skipif(not hasattr(gc, "set_threshold"), reason="about the order of CPython's collector")
def test_a_dropped_async_stream_closes_quietly_whenever_garbage_was_collected(mock, caplog):
    """The moments of collection decide the order in which the SDK's nested generators close."""
    thresholds = gc.get_threshold()

    async def main(threshold):
        client = acme_client("openai", mock, asynchronous=True)
        gc.set_threshold(threshold)
        try:
            stream = await send("openai", client, True, True)
            await stream.__anext__()
        finally:
            gc.set_threshold(*thresholds)
        del stream
        gc.collect()
        await asyncio.sleep(0.02)

    for threshold in range(20, 100, 10):
        asyncio.run(main(threshold))
    gc.collect()
    assert not [record for record in caplog.records if record.name == "asyncio"]


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@pytest.mark.parametrize("instrumented", [True, False], ids=["instrument", "call.stream"])
def test_a_traced_stream_works_as_the_sdks_own(mock, sdk, instrumented):
    """With, next, close and response work, sync and async, and usage is recorded inside with."""
    make = acme_client if instrumented else plain_client
    options = {"stream_options": {"include_usage": True}} if sdk == "openai" else {}

    def traced(stream):
        if instrumented:
            return stream
        with ct.llm_call("acme", "acme-1") as call:
            return call.stream(stream)

    async def use_async():
        async with traced(await send(sdk, make(sdk, mock, True), True, **options)) as stream:
            assert stream.response.headers["request-id"] == "req_3"
            chunks = [await stream.__anext__(), *[chunk async for chunk in stream]]
        await stream.close()
        return chunks

    plain = send(sdk, plain_client(sdk, mock), True, **options)
    expected = list(map(type, plain))
    with traced(send(sdk, make(sdk, mock), True, **options)) as stream:
        assert stream.response.headers["request-id"] == "req_2"
        assert type(stream) is type(plain) or not instrumented
        assert list(map(type, [next(stream), *stream])) == expected
    stream.close()
    assert stream.response.is_closed
    assert list(map(type, asyncio.run(use_async()))) == expected
    assert bill() == {"acme": spend(2, 2000, 200, "0.006")}


def test_a_parents_sum_is_never_added_to_its_children(mock):
    """The trace, the metrics and the report all show $0.03 and 2 calls."""
    use_acme_prices({"model": "acme-sums"})
    mock.script(Reply(input=5000, output=0), Reply(input=10_000, output=0))
    client = acme_client("openai", mock)
    with ct.agent_turn():
        for _ in range(2):
            ask("openai", client, model="acme-sums")

    root = command_json("trace", "last")["spans"][0]
    assert (root["attributes"]["cost_usd"], root["attributes"]["llm_calls"]) == (0.03, 2)
    assert (float(root["total"]["cost_usd"]), root["total"]["calls"]) == (0.03, 2)
    assert ct.REGISTRY.get_sample_value("cost_usd_total", {"provider": "acme", "model": "acme-sums"}) == 0.03
    assert bill() == {"acme": spend(2, 15_000, 0, "0.03")}


def test_a_model_matches_by_name_and_not_by_prefix(mock):
    """A dated mini gets the mini price, and -ultra and acme-10 are unknown."""
    use_acme_prices({"model": "acme-1-mini", "input": 1, "output": 1})
    client = acme_client("openai", mock)
    for model in ("acme-1-mini-2026-02-10", "acme-1-ultra", "acme-10"):
        ask("openai", client, model=model)
    assert bill("model") == {
        "acme-1-mini-2026-02-10": spend(1, 1000, 100, "0.0011"),
        "acme-1-ultra": spend(1, 1000, 100, "0", unpriced=1),
        "acme-10": spend(1, 1000, 100, "0", unpriced=1),
    }


def test_an_unknown_model_is_flagged_and_a_free_one_is_not(mock):
    """The total reads $0.02 with 1 unpriced call."""
    use_acme_prices({"model": "acme-free", "input": 0, "output": 0})
    mock.script(Reply(input=10_000, output=0), Reply(input=5000, output=0), Reply(input=1, output=0))
    client = acme_client("openai", mock)
    for model in ("acme-1", "mystery", "acme-free"):
        ask("openai", client, model=model)
    assert bill() == {"acme": spend(3, 15_001, 0, "0.02", unpriced=1)}


@pytest.mark.parametrize("sdk", ["anthropic", "gemini"])
def test_long_context_prices_the_whole_call(mock, sdk):
    """$0.655 above the threshold, and $0.40 exactly at it."""
    use_acme_prices({"above_input_tokens": 200_000, "input": 4, "cache_read": 0.4, "output": 15})
    both_ways(sdk, mock, Reply(input=250_000, cache_read=100_000, output=1000))
    both_ways(sdk, mock, Reply(input=200_000, output=0))
    assert bill() == {"acme": spend(4, 900_000, 2000, "2.11")}


def test_cache_writes_are_priced_by_lifetime(mock):
    """10,000 tokens for five minutes and 20,000 for an hour cost $0.105."""
    both_ways("anthropic", mock, Reply(input=30_000, cache_write=30_000, cache_write_1h=20_000, output=0))
    assert bill() == {"acme": spend(2, 60_000, 0, "0.21")}


@pytest.mark.parametrize(
    ("asked", "served", "cost"),
    [("flex", "flex", "0.03"), ("flex", "default", "0.06"), ("flex", None, "0.03"), ("auto", None, "0.06")],
)
def test_the_tier_in_the_reply_wins(mock, asked, served, cost):
    """$0.015 a call on flex, and $0.03 on standard."""
    use_acme_prices({"service_tier": "flex", "input": 1, "output": 5})
    both_ways("openai", mock, Reply(input=10_000, output=1000, service_tier=served), service_tier=asked)
    assert bill() == {"acme": spend(2, 20_000, 2000, cost)}


def test_each_call_is_priced_as_of_its_own_time(mock, monkeypatch):
    """$0.20 a second before the change, and $0.10 at it."""
    use_acme_prices({"from": "2026-03-01", "input": 1})
    change = datetime(2026, 3, 1, tzinfo=timezone.utc)
    mock.reply = Reply(input=100_000, output=0)
    for moment in (change - timedelta(seconds=1), change):
        monkeypatch.setattr(accounting, "_now", lambda zone, moment=moment: moment)
        ask("openai", acme_client("openai", mock))
    assert bill("month") == {"2026-02": spend(1, 100_000, 0, "0.2"), "2026-03": spend(1, 100_000, 0, "0.1")}


def test_attribution_reaches_a_call_in_another_task_and_no_other_request(mock):
    """North is charged its $0.04, while a request for south runs beside it."""
    mock.reply = Reply(input=20_000, output=0, pause=0.05)

    async def three_levels_down(client):
        with ct.span("one"), ct.span("two"), ct.tool_execution("three"):
            await send("openai", client)

    async def north(client):
        with ct.agent_turn(tenant_id="north", user_id="u1"):
            await asyncio.create_task(three_levels_down(client))

    async def south(client):
        with ct.usage_context(tenant_id="south"):
            await send("openai", client, model="acme-10")

    async def main():
        client = acme_client("openai", mock, asynchronous=True)
        await asyncio.gather(north(client), south(client))

    asyncio.run(main())
    assert bill("tenant_id") == {"north": spend(1, 20_000, 0, "0.04"), "south": spend(1, 20_000, 0, "0", 1)}
    assert bill("user_id")["u1"] == spend(1, 20_000, 0, "0.04")
