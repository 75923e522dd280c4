"""Reading and pricing replies beside genai-prices, and the price files."""

import contextlib
import io
import json
import pickle
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import cortex_telemetry as ct
from benchmarks import clocks
from benchmarks.harness import MAIN, OURS, add, row
from benchmarks.replies import SHAPES, anthropic, openai_chat
from tests.support.processes import run_script

PRICES = "genai-prices"
AT = datetime(2026, 12, 20, 12, tzinfo=timezone.utc)


def event_reader(provider):
    """A function from a reply to its usage event. ``call.record`` uses the same private reader."""
    from cortex_telemetry.usage.reading.replies import read_response

    def read(body):
        reading = read_response(body)
        model = reading.model
        return ct.UsageEvent(
            "e", "chat", provider, model, model, reading.tokens, reading.service_tier, {}, False, AT
        )

    return read


def read_and_price(make, provider, flavor, side, count):
    import genai_prices

    def peer_cost(body):
        body = body if isinstance(body, dict) else body.model_dump()
        usage = genai_prices.extract_usage(body, provider_id=provider, api_flavor=flavor)
        return usage.calc_price(genai_request_timestamp=AT).total_price

    bodies, read = list(map(make, range(count))), event_reader(provider)

    def ours():
        return [ct.cost_of(read(body)) for body in bodies]

    def peer():
        return [peer_cost(body) for body in bodies]

    assert ours() == peer()
    yield from clocks.repeat(ours if side == OURS else peer)


def sdk_object(number):
    from openai.types.chat import ChatCompletion

    return ChatCompletion.construct(**openai_chat(number))


for shape, facts in SHAPES.items():
    add(
        f"read and price a reply, {shape}",
        partial(read_and_price, *facts),
        PRICES,
        count=500,
        suite=MAIN,
        floor=12,
    )
add("read and price an SDK object", partial(read_and_price, sdk_object, "openai", "chat"), PRICES, count=300)


@row("first use of the price table", suite=MAIN, limit=0.02)
def first_use(*_):
    """In a new process, with the pricing modules' imports, for the provider with the most models."""
    script = """
        import datetime, time
        import cortex_telemetry as ct
        model, now = "openai/gpt-4o", datetime.datetime.now()
        event = ct.UsageEvent("e", "chat", "openrouter", model, model, ct.Tokens(9, 9), None, {}, False, now)
        started = time.process_time()
        assert ct.cost_of(event) > 0
        print(time.process_time() - started)
    """
    while True:
        yield float(run_script(script, cwd=".").stdout)


def openrouter_models(warm, side, count):
    import genai_prices
    from genai_prices.data import providers

    names = [model.id for each in providers if each.id == "openrouter" for model in each.models][:count]
    call = event_reader("openrouter")(openai_chat(0))
    events = [call._replace(model=name, requested_model=name) for name in names]
    usage, table = genai_prices.Usage(input_tokens=1200, output_tokens=300), ct.load_prices()

    def ours():
        return list(map((table if warm else ct.load_prices()).cost, events))

    def peer():
        if not warm:
            genai_prices.data_snapshot.get_snapshot()._lookup_cache.clear()
        options = {"provider_id": "openrouter", "genai_request_timestamp": AT}
        return [genai_prices.calc_price(usage, name, **options).total_price for name in names]

    assert len(names) == count and all(mine in (theirs, None) for mine, theirs in zip(ours(), peer()))
    yield from clocks.repeat(ours if side == OURS else peer)


for name, warm in ("seen before", True), ("each for the first time", False):
    add(f"cost_of, 400 models, {name}", partial(openrouter_models, warm), PRICES, count=400)


@row("cost_of, an unknown model", PRICES, count=300)
def unknown_models(side, count):
    import genai_prices

    events = [event_reader("openai")(openai_chat(0))._replace(model="mystery-1")] * count
    usage = genai_prices.Usage(input_tokens=1200, output_tokens=300)

    def ours():
        assert not any(map(ct.cost_of, events))

    def peer():
        for call in events:
            try:
                genai_prices.calc_price(usage, call.model, provider_id="openai")
            except LookupError:
                pass

    yield from clocks.repeat(ours if side == OURS else peer)


def round_trips(trip, _, count):
    call = event_reader("anthropic")(anthropic(7))
    assert trip(call) == call
    yield from clocks.repeat(lambda: [trip(call) for _ in range(count)])


for codec, trip in {
    "JSON": lambda call: ct.UsageEvent.from_dict(json.loads(json.dumps(call.to_dict()))),
    "pickle": lambda call: pickle.loads(pickle.dumps(call)),
}.items():
    add(f"an event through {codec} and back", partial(round_trips, trip), count=1000)


def price_files(_, count):
    lines = [f"acme;model-{n};{n % 90},{n % 7}0 $;{n % 50},5;15.{n % 12 + 1}.2026" for n in range(count)]
    Path("prices.csv").write_text("\n".join(["Provider;Model;Input;Output;From", *lines]))
    assert len(ct.load_prices("prices.csv").sources[0].rows_of("acme")) == count
    yield from clocks.repeat(lambda: ct.load_prices("prices.csv"))


for count in 10, 1000, 30_000:
    add(f"load_prices, a row of {count:,} in a CSV", price_files, count=count)


def command(words, *_):
    from cortex_telemetry.cli.main import main

    def work():
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(words.split()) == 0

    yield from clocks.repeat(work)


for words in "prices", "prices gpt", "prices --json", "prices refresh":
    add(words, partial(command, words))
