import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.cli.main import main
from tests.support.processes import run_cli
from tests.support.stores import call, command, command_json, price_file, store


@pytest.fixture
def options():
    north = {"tenant_id": "north"}
    store(calls=[call(1, context=north), call(model="mystery", context=north), call(incomplete="abandoned")])
    return ["cost", "--by", "tenant_id", "--prices", price_file()]


def test_json_has_the_documented_shape(options, capsys):
    keys = ("tenant_id", "calls", "tokens_in", "tokens_out", "cost_usd", "unpriced_calls", "incomplete_calls")
    rows = [(None, 1, 5000, 0, "0.01", 0, 1), ("north", 2, 5001, 0, "0.000002", 1, 0)]
    assert command_json(capsys, *options) == {
        "prices": ct.load_prices("prices.json").version,
        "rows": [dict(zip(keys, row)) for row in rows],
    }


def test_the_table_has_a_total_with_every_caveat(options, capsys):
    store(drops={("usage", "queue_full"): 2})
    text = command(capsys, *options, "--by", "day")
    assert text.splitlines()[:4] == [
        "tenant_id  day         calls  tokens in  tokens out       cost  unpriced  incomplete",
        "(none)     2026-02-10      1      5,000           0  $0.010000         0           1",
        "north      2026-02-10      2      5,001           0  $0.000002         1           0",
        "total                      3     10,001           0  $0.010002         1           1",
    ]
    for words in ("price table test-1", "Dates are in UTC", "--prices FILE", "2 model calls from around"):
        assert words in text


def test_csv_and_filters(options, capsys):
    text = command(capsys, *options, "--csv", "--where", "model=acme-1", "--tenant-id", "north")
    assert text.splitlines()[1:] == ["north,1,1,0,0.000002,0,0"]
    assert command_json(capsys, *options, "--since", "2026-02-11")["rows"] == []


def test_fields_may_be_parted_by_commas_or_spaces_and_csv_names_the_prices_on_stderr(options, capsys):
    assert main([*options, "--by", "provider,model", "day", "--csv"]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("tenant_id,provider,model,day,calls,")
    assert "price table test-1" in printed.err


def test_one_long_name_does_not_widen_every_row(options, capsys):
    store(calls=[call(context={"tenant_id": "x" * 5000})])
    assert len(command(capsys, *options)) < 7000


def test_two_stores_give_one_bill_with_shared_events_once(options, capsys):
    store(calls=[call()], path=shutil.copy("lens.db", "other.db"))
    rows = command_json(capsys, *options, "--db", "lens.db", "--db", "other.db")["rows"]
    assert [(row["calls"], row["cost_usd"]) for row in rows] == [(2, "0.02"), (2, "0.000002")]


def test_a_bad_price_file_is_named(options, capsys):
    Path("prices.json").write_text("{")
    assert "prices.json" in command(capsys, *options, code=1)


def test_for_the_demo_the_bill_the_waterfalls_and_the_metric_agree(tmp_path, capsys):
    samples = json.loads(run_cli("demo", "--json", cwd=tmp_path).stdout)["metrics"]
    bill = sum(Decimal(row["cost_usd"]) for row in command_json(capsys, "cost")["rows"])
    waterfalls = [
        command_json(capsys, "trace", each["trace_id"]) for each in command_json(capsys, "traces")["traces"]
    ]
    assert bill == sum(Decimal(span["cost_usd"]) for trace in waterfalls for span in trace["spans"]) > 0
    assert float(bill) == pytest.approx(
        sum(each["value"] for each in samples if each["name"] == "cost_usd_total")
    )


def test_a_report_names_the_price_file_that_the_application_used(capsys):
    ct.configure(prices=price_file())
    with ct.llm_call("acme", "acme-1") as recorded:
        recorded.record_usage(input=1, output=1)
    assert ct.shutdown()

    assert main(["cost"]) == 0
    assert f"Add --prices {Path('prices.json').resolve()}" in capsys.readouterr().err
    assert main(["cost", "--prices", "prices.json"]) == 0
    assert capsys.readouterr().err == ""
    assert "prices.json" not in repr(ct.Lens().read_usage())
