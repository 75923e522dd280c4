import csv
import os
import shutil
import subprocess
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest

import cortex_telemetry as ct
from cortex_telemetry.cli.main import main
from cortex_telemetry.lens.web.api import ENDPOINTS
from tests.support import subjects
from tests.support.stores import ACME, NOON, call, command, command_json, price_file, require_zone, store


@pytest.fixture
def options():
    north = {"tenant_id": "north"}
    store(calls=[call(1, context=north), call(model="mystery", context=north), call(incomplete="abandoned")])
    return ["cost", "--by", "tenant_id", "--prices", price_file()]


def test_json_has_the_documented_shape(options, capsys):
    keys = ("tenant_id", "calls", "tokens_in", "tokens_out", "cost_usd", "unpriced_calls", "incomplete_calls")
    rows = [(None, 1, 5000, 0, "0.01", 0, 1), ("north", 2, 5001, 0, "0.000002", 1, 0)]
    zeros = dict.fromkeys(("tokens_cache_read", "tokens_cache_write", "tokens_reasoning", "stated_calls"), 0)
    report = command_json(capsys, *options)
    gaps = [(gap["kind"], gap["model"], gap["reason"], gap["calls"]) for gap in report.pop("gaps")]
    assert gaps == [("incomplete", "acme-1", "abandoned", 1), ("unpriced", "mystery", "no_price", 1)]
    assert report == {
        "prices": ct.load_prices("prices.json").version,
        "rows": [dict(zip(keys, row), **zeros, cache_saved_usd="0") for row in rows],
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
    assert "acme mystery: 1 unpriced call. The price table has no row" in text


def test_csv_and_filters(options, capsys):
    text = command(capsys, *options, "--csv", "--where", "model=acme-1", "--tenant-id", "north")
    assert text.splitlines()[1:] == ["north,1,1,0,0.000002,0,0,0,0,0,0,0,0"]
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


def test_a_copy_of_the_store_has_the_prices_of_the_application_and_an_option_overrides_them(capsys):
    ct.configure(prices=price_file(ACME, {**ACME, "model": "acme-2"}))
    for model in "acme-1", "acme-2":
        with ct.llm_call("acme", model) as recorded:
            recorded.record_usage(input=600_000, output=0)
    assert ct.shutdown()
    shutil.copy("lens.db", "copy.db")
    os.remove("prices.json")

    def costs(*options):
        return [row["cost_usd"] for row in command_json(capsys, "cost", "--db", "copy.db", *options)["rows"]]

    assert costs() == ["1.2", "1.2"]
    assert costs("--prices", price_file({**ACME, "input": 1})) == ["1.2", "0.6"]


def test_single_calls_have_the_providers_ids_and_add_up_to_the_bill(options, capsys):
    store(calls=[call(provider_request_id="req_1", response_id="resp_1", at=NOON + timedelta(seconds=1))])
    single = ["cost", "--calls", "--prices", "prices.json"]
    calls = command_json(capsys, *single)["calls"]
    assert (calls[-1]["provider_request_id"], calls[-1]["response_id"]) == ("req_1", "resp_1")
    assert sum(Decimal(each["cost_usd"]) for each in calls) == Decimal("0.020002")
    lines = list(csv.DictReader(command(capsys, *single, "--csv", "--tenant-id", "north").splitlines()))
    assert {(line["cost_usd"], line["unpriced"]) for line in lines} == {("0.000002", ""), ("", "no_price")}
    assert "req_1" in command(capsys, *single)


def test_single_calls_are_listed_in_the_chosen_zone(capsys):
    require_zone("Asia/Kolkata")
    store(calls=[call(at=NOON)])
    assert "2026-02-10 17:30:00" in command(capsys, "cost", "--calls", "--tz", "Asia/Kolkata")


TENANTS = ["00123", "12345678901234567890", "12345678901234567891", "Müller", "x;=2+3;", "=2+3", "_x0041_<&>"]


def in_libreoffice(path, *options):
    """The first sheet as LibreOffice shows it."""
    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    converting = ["--headless", *options, "--convert-to", "csv:Text - txt - csv (StarCalc):44,34,76"]
    arguments = [subjects.program("soffice"), profile, *converting, "--outdir", "shown", path]
    subprocess.run(arguments, check=True, capture_output=True, timeout=240)
    return list(csv.reader(Path("shown", path).with_suffix(".csv").read_text("utf-8").splitlines()))


def test_a_spreadsheet_shows_each_name_as_it_is_and_runs_none(capsys):
    calls = [call(context={"tenant_id": name}) for name in TENANTS]
    store(calls=[*calls, call(model="mystery")], drops={("usage", "queue_full"): 2})
    options = ["cost", "--by", "provider,tenant_id", "--prices", price_file()]
    assert "never reached the store" in command(capsys, *options, "--xlsx", "bill.xlsx")
    header, *lines = in_libreoffice("bill.xlsx")
    shown = [dict(zip(header, line)) for line in lines]
    assert {row["tenant_id"]: row["cost_usd"] for row in shown} == {**dict.fromkeys(TENANTS, "0.01"), "": ""}
    assert {row["dropped_calls"] for row in shown} == {"2"}

    Path("calls.xlsx").write_bytes(ENDPOINTS["calls.xlsx"](ct.Lens(), {}))
    header, *lines = in_libreoffice("calls.xlsx")
    assert {line[header.index("tenant_id")] for line in lines} == {*TENANTS, ""}

    Path("bill.csv").write_text(command(capsys, *options, "--csv"), "utf-8")
    split_at_semicolons = in_libreoffice("bill.csv", "--infilter=CSV:59,34,76")
    assert "5" not in [cell for line in split_at_semicolons for cell in line]


def test_a_program_that_parses_the_released_csv_finds_its_columns_and_names(capsys):
    store(calls=[call(context={"tenant_id": name}) for name in TENANTS[:4]])
    text = command(capsys, "cost", "--by", "tenant_id", "--csv", "--prices", price_file())
    assert text.startswith("tenant_id,calls,tokens_in,tokens_out,cost_usd,unpriced_calls,incomplete_calls,")
    rows = csv.DictReader(text.splitlines())
    assert {row["tenant_id"]: row["cost_usd"] for row in rows} == dict.fromkeys(TENANTS[:4], "0.01")


def test_a_workbook_never_overwrites_another_kind_of_file(options, capsys):
    assert ".xlsx" in command(capsys, *options, "--xlsx", "lens.db", code=2)
