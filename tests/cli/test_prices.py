import json
import sys
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.cli.main import main
from cortex_telemetry.cli.prices import _rows_to_fill
from tests.support.pricing import ACME, event, price_file
from tests.support.subjects import package


@pytest.fixture
def prices(capsys):
    def run(*arguments, status=0):
        assert main(["prices", *arguments]) == status
        printed = capsys.readouterr()
        return printed.out + printed.err

    return run


def test_it_names_the_version_and_the_providers(prices):
    shown = prices()
    assert ct.load_prices().version in shown
    assert "anthropic" in shown


def test_a_search_shows_each_row_of_the_models_found(prices):
    lines = [line.split() for line in prices("gemini", "1.5-flash").splitlines()]
    assert ["google", "gemini-1.5-flash", "0.075", "0.3", "0.01875"] in lines
    assert ["google", "gemini-1.5-flash", "128000", "0.15", "0.6", "0.0375"] in lines


def test_a_name_as_a_reply_gives_it_finds_its_row(prices):
    found = json.loads(prices("bedrock", "us.amazon.nova-pro-v1:0", "--json"))
    assert [(row["model"], row["input"]) for row in found["prices"]] == [("amazon.nova-pro-v1:0", "0.8")]


def test_no_match_fails_with_a_hint(prices):
    assert "--prices FILE" in prices("no-such-model", status=1)


def test_the_users_file_is_shown_as_it_was_understood(prices):
    Path("ours.csv").write_text("Provider;Model;Input;Output\nacme;acme-1;2,50 $;10\n")
    assert ["acme", "acme-1", "2.5", "10"] in [
        line.split() for line in prices("--prices", "ours.csv").splitlines()
    ]


def test_json_output_is_a_price_file(prices):
    Path("again.json").write_text(prices("acme", "acme-1", "--json", "--prices", price_file(ACME)))
    assert ct.load_prices("again.json").cost(event()) == 2


def test_a_bad_file_is_explained(prices):
    assert "row 1: input 'much'" in prices("--prices", price_file({**ACME, "input": "much"}), status=1)


def test_refresh_writes_a_usable_file_and_replaces_only_its_own(prices):
    package("genai_prices")
    Path("prices.json").write_text('{"version":"genai-prices 0.0.1"}')
    written = json.loads(prices("refresh", "--json"))
    refreshed = ct.load_prices(written["path"])
    assert refreshed.version.startswith(written["version"])
    assert refreshed.cost(event(model="gpt-4o", provider="openai")) > 0

    ours = price_file(ACME, name="ours.json")
    assert "did not write it" in prices("refresh", "--output", ours, status=1)
    assert ct.load_prices(ours).cost(event()) == 2


def test_refresh_without_the_source_says_what_to_install(prices, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices.data", None)
    assert "pip install -U genai-prices" in prices("refresh", status=1)
    assert not Path("prices.json").exists()


def test_it_prints_a_row_to_fill_in_for_each_gap(prices, capsys):
    ct.configure()
    usage = {"prompt_tokens": 10**6, "completion_tokens": 0}
    for provider, model, tier in [("acme", "@cf/acme-1", None), ("anthropic", "claude-opus-4-1", "priority")]:
        with ct.llm_call(provider, model, service_tier=tier) as call:
            call.record({"usage": usage})
    with ct.llm_call("openai", "gpt-4.1-nano") as call:
        call.record_usage(input=10**6, web_searches=2)
    ct.shutdown()
    rows = prices("missing")
    assert prices().endswith(rows)
    assert "openai,gpt-4.1-nano,standard,0.1,0.4,0.025," in rows
    Path("ours.csv").write_text(rows.replace("unknown", "1"))
    assert prices("missing", "--prices", "ours.csv") == "provider,model,input,output\n"
    assert main(["cost", "--json", "--prices", "ours.csv"]) == 0
    assert sorted(row["cost_usd"] for row in json.loads(capsys.readouterr().out)["rows"]) == ["1", "1", "2.1"]


def test_an_unknown_count_gets_a_place_in_its_row():
    gaps = [("openai", "gpt-5.4", None, f"unknown_count:{name}") for name in ("a", "b")]
    rows = _rows_to_fill(ct.load_prices(), gaps)
    assert {(row.get("above_input_tokens"), row["per_count"]) for row in rows} == {
        (None, "a=unknown b=unknown"),
        (272_000, "a=unknown b=unknown"),
    }


def test_a_model_that_is_not_listed_gets_a_row_to_fill_in(prices):
    assert "acme,acme-9,standard,unknown,unknown" in prices("acme", "acme-9", status=1)
