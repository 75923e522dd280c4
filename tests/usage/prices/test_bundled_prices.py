import pkgutil
import re
import shutil
from datetime import datetime, timezone
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.records import Tokens
from cortex_telemetry.usage.prices import conversion, published
from cortex_telemetry.usage.prices.price_files import parse
from cortex_telemetry.usage.prices.table import PriceTable
from tests.support.pricing import NOON, event
from tests.support.processes import ROOT, run_script
from tests.support.subjects import package

DECEMBER = datetime(2026, 12, 20, 12, tzinfo=timezone.utc)
TABLE = pkgutil.get_data("cortex_telemetry.usage.prices", "data/prices.json")


def input_price(provider, model, **more):
    cost = ct.cost_of(event(Tokens(1000), model, provider, **more))
    return cost and cost * 1000


@pytest.mark.parametrize(
    ("providers", "model", "price"),
    [
        ("openai OpenAI azure azure.ai.openai Azure_OpenAI", "gpt-4o-2024-08-06", "2.5"),
        ("openai", "gpt-4o-20240513", "5"),
        ("openai", "ft:gpt-4o-2024-08-06:org:name:id", "3.75"),
        ("openai", "computer-use-preview-2025-03-11", "3"),
        ("google gemini vertex_ai gcp.gemini gcp.vertex_ai google-gla", "models/gemini-2.5-pro", "1.25"),
        ("google", "gemini-2.5-pro-preview-05-06", "1.25"),
        ("google", "gemini-1.5-flash-002", "0.075"),
        ("vertex", "claude-3-5-sonnet-v2@20241022", "3"),
        ("anthropic", "claude-3-5-haiku-20241022", "0.8"),
        ("anthropic", "claude-3-5-sonnet-latest", "3"),
        ("aws bedrock aws.bedrock", "global.anthropic.claude-haiku-4-5-20251001-v1:0", "1"),
        ("aws", "eu.anthropic.claude-haiku-4-5-20251001-v1:0", "1.1"),
        ("aws", "arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-pro-v1:0", "0.8"),
        ("x-ai xai x_ai xAI", "grok-4-0709", "3"),
        ("mistral mistral_ai", "mistral-large-2411", "2"),
    ],
)
def test_providers_and_models_are_found_as_people_spell_them(providers, model, price):
    assert {input_price(provider, model) for provider in providers.split()} == {Decimal(price)}


@pytest.mark.parametrize(
    "name",
    "anthropic/claude-sonnet-4-5-ultra anthropic/claude-opus-4-9 google/gemini-2.5-pro-ultra "
    "openai/gpt-5-nano-ultra aws/amazon.nova-pro-ultra-v1:0 ollama/gpt-4o openai/whisper-1".split(),
)
def test_what_the_source_matches_loosely_is_unknown(name):
    assert input_price(*name.split("/")) is None


def test_the_requested_route_decides_where_the_reply_drops_it():
    reported = "claude-haiku-4-5-20251001"
    assert input_price("aws", reported) == Decimal("1.1")
    assert input_price("aws", reported, requested=f"global.anthropic.{reported}-v1:0") == 1
    assert input_price("openai", "", requested="gpt-4o") == Decimal("2.5")
    assert input_price("openai", "gpt-4o-mini", requested="gpt-4o") == Decimal("0.15")


def test_a_tier_with_no_listed_price_is_unpriced():
    assert input_price("openai", "gpt-5", tier="flex", time=DECEMBER) == Decimal("0.625")
    assert input_price("openai", "gpt-5", tier="scale", time=DECEMBER) is None
    assert input_price("azure", "gpt-5", tier="flex", time=DECEMBER) is None


def test_inference_in_the_us_alone_costs_a_tenth_more_for_tokens():
    call = event(Tokens(10**5, web_searches=1), "claude-opus-4-6", "anthropic", time=DECEMBER)
    assert ct.cost_of(call) == Decimal("0.51")
    assert ct.cost_of(call._replace(service_tier="standard-us")) == Decimal("0.56")


def test_audio_is_not_priced_as_text_on_an_audio_model():
    assert input_price("openai", "gpt-4o-audio-preview") == Decimal("2.5")
    assert ct.cost_of(event(Tokens(81, 72, input_audio=69), "gpt-4o-audio-preview", "openai")) is None


def test_the_table_is_an_ordinary_price_file_that_loads_the_same_by_provider():
    whole, (bundled,) = parse(TABLE, "prices.json"), ct.load_prices().sources
    assert whole.providers() == bundled.providers()
    for provider in whole.providers():
        assert whole.rows_of(provider) == bundled.rows_of(provider)
    assert b"MIT License" in pkgutil.get_data("cortex_telemetry.usage.prices", "data/NOTICE")


def test_the_table_loads_from_a_zip_under_another_name(tmp_path):
    shutil.copytree(
        ROOT / "cortex_telemetry", tmp_path / "tree" / "renamed", ignore=shutil.ignore_patterns("*.pyc")
    )
    archive = shutil.make_archive("bundle", "zip", tmp_path / "tree")
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import renamed
        print(len(renamed.load_prices().matches("openai", "gpt-4o")) > 0)
    """
    assert run_script(script, archive, cwd=tmp_path).stdout == "True\n"


@pytest.fixture(scope="module")
def converted():
    package("genai_prices")
    return conversion.convert_installed().encode()


def test_the_bundled_table_is_what_refresh_writes(converted):
    if converted.partition(b"\n")[0] != TABLE.partition(b"\n")[0]:
        pytest.skip("another version of genai-prices is installed")
    assert converted == TABLE


def is_amended(provider, model, name):
    """Whether we differ from the source on purpose: by a figure that it lacks, or a price that it borrows."""
    changed = (*conversion._ADDED_PRICES, *conversion._LONG_CONTEXT)
    if any(owner == provider and re.fullmatch(pattern, model) for owner, pattern in changed):
        return True
    return published.lacks_search_fee(name, {}, True) or published.is_borrowed(
        provider, (name,), {"provider": provider, "model": model.removeprefix("regional.")}
    )


def test_every_converted_name_costs_what_the_source_says(converted):
    source = package("genai_prices")
    sheet = parse(converted, "prices.json")
    priced, compared = PriceTable(sheet), 0
    for provider in package("genai_prices.data").providers:
        for model in provider.models:
            listed = [name.lstrip("/") for name in conversion._literals(model.match) if name[-1].isalnum()]
            for name in listed if len(listed) > 1 else [model.id.rstrip("-")]:
                found = provider.find_model(name)
                for size, at in ((1000, NOON), (600_000, DECEMBER)) if found else ():
                    if is_amended(provider.id, found.id, name):
                        continue
                    given = conversion._given(found.get_prices(at))
                    read, written = 300 * ("cache_read_mtok" in given), 200 * ("cache_write_mtok" in given)
                    ours = priced.cost(event(Tokens(size, 70, read, written), name, provider.id), at)
                    if ours is None:
                        assert "input_mtok" not in given, name
                        continue
                    usage = source.Usage(
                        input_tokens=size,
                        output_tokens=70,
                        cache_read_tokens=read,
                        cache_write_tokens=written,
                    )
                    theirs = found.calc_price(usage, provider, genai_request_timestamp=at).total_price
                    assert ours == theirs, (provider.id, name, at)
                    compared += 1
    assert compared > 5000


def test_every_converted_tier_costs_what_the_source_says(converted):
    usage = package("genai_prices").Usage(input_tokens=300_000, output_tokens=70, cache_read_tokens=300)
    priced, compared = PriceTable(parse(converted, "prices.json")), 0
    for provider in package("genai_prices.data").providers:
        for model in provider.models:
            for variant in model.price_variants or ():
                (tier,) = variant.when.values()
                ours = priced.cost(event(Tokens(300_000, 70, 300), model.id, provider.id, tier), DECEMBER)
                if ours is not None:
                    options = {"genai_request_timestamp": DECEMBER, "price_context": variant.when}
                    assert ours == model.calc_price(usage, provider, **options).total_price, (model.id, tier)
                    compared += 1
    assert compared > 250
