"""The rest of usage and prices, on inputs of other sizes and kinds."""

import json
import pickle
import time

import genai_prices
import pytest
from genai_prices.data import providers
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import cortex_telemetry as ct
from benchmarks.replies import AT, anthropic, event_of, openai_chat, peer_cost
from cortex_telemetry.cli.main import main
from cortex_telemetry.usage.reading.streams import StreamReader


def timed(work, operations=1):
    """Nanoseconds of CPU for one operation, at best."""
    costs = []
    for _ in range(3):
        started = time.process_time()
        work()
        costs.append(time.process_time() - started)
    return min(costs) * 1e9 / operations


def test_an_sdk_object(compare):
    replies = [ChatCompletion.construct(**openai_chat(n)) for n in range(300)]

    def ours():
        return [ct.cost_of(event_of(reply, "openai")) for reply in replies]

    def peer():
        return [peer_cost(reply.model_dump(), "openai", "chat") for reply in replies]

    assert ours() == peer()
    compare("read and price an SDK object", ours, peer, floor=2, against="genai-prices", operations=300)


@pytest.mark.parametrize("warm", [True, False])
def test_every_openrouter_model(compare, warm):
    names = [model.id for each in providers if each.id == "openrouter" for model in each.models]
    call = event_of(openai_chat(0), "openrouter")
    events = [call._replace(model=name, requested_model=name) for name in names]
    usage, table = genai_prices.Usage(input_tokens=1200, output_tokens=300), ct.load_prices()

    def ours():
        return list(map((table if warm else ct.load_prices()).cost, events))

    def peer():
        if not warm:
            genai_prices.data_snapshot.get_snapshot()._lookup_cache.clear()
        options = {"provider_id": "openrouter", "genai_request_timestamp": AT}
        return [genai_prices.calc_price(usage, name, **options).total_price for name in names]

    assert all(mine in (theirs, None) for mine, theirs in zip(ours(), peer()))
    path = f"cost_of, {len(names)} models, {'seen before' if warm else 'each for the first time'}"
    compare(path, ours, peer, floor=2, against="genai-prices", operations=len(names), rounds=3)


def test_an_unknown_model(compare):
    events = [event_of(openai_chat(0), "openai")._replace(model="mystery-1")] * 300
    usage = genai_prices.Usage(input_tokens=1200, output_tokens=300)

    def ours():
        assert not any(map(ct.cost_of, events))

    def peer():
        for call in events:
            try:
                genai_prices.calc_price(usage, call.model, provider_id="openai")
            except LookupError:
                pass

    compare("cost_of, an unknown model", ours, peer, floor=2, against="genai-prices", operations=300)


CHUNK = {"id": "c", "model": "m", "choices": [{"index": 0, "delta": {"content": "word"}}], "usage": None}
CHUNKS = {
    "OpenAI chat, JSON": CHUNK,
    "OpenAI chat, SDK": ChatCompletionChunk.construct(**CHUNK),
    "Anthropic": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word"}},
    "Gemini": {"modelVersion": "m", "candidates": [{}], "usageMetadata": {"promptTokenCount": 5}},
}


@pytest.mark.parametrize("shape", CHUNKS)
def test_a_chunk(report, shape):
    chunks = [CHUNKS[shape]] * 10_000
    report(f"read a chunk, {shape}", timed(lambda: list(map(StreamReader().feed, chunks)), len(chunks)))


@pytest.mark.parametrize("codec", ["JSON", "pickle"])
def test_an_event_there_and_back(report, codec):
    call = event_of(anthropic(7), "anthropic")

    def trip():
        if codec == "pickle":
            return pickle.loads(pickle.dumps(call))
        return ct.UsageEvent.from_dict(json.loads(json.dumps(call.to_dict())))

    assert trip() == call
    report(f"an event through {codec} and back", timed(lambda: [trip() for _ in range(1000)], 1000))


@pytest.mark.parametrize("rows", [10, 1000, 30_000])
def test_a_price_file(report, tmp_path, rows):
    path = tmp_path / "prices.csv"
    lines = [f"acme;model-{n};{n % 90},{n % 7}0 $;{n % 50},5;15.{n % 12 + 1}.2026" for n in range(rows)]
    path.write_text("\n".join(["Provider;Model;Input;Output;From", *lines]))
    assert len(ct.load_prices(path).sources[0].rows_of("acme")) == rows
    report(f"load_prices, a row of {rows:,} in a CSV", timed(lambda: ct.load_prices(path), rows))


@pytest.mark.parametrize("words", ["", "gpt", "--json", "refresh"])
def test_the_command(report, monkeypatch, tmp_path, words):
    monkeypatch.chdir(tmp_path)
    assert main(["prices", *words.split()]) == 0
    report(f"prices {words}".strip(), timed(lambda: main(["prices", *words.split()])))
