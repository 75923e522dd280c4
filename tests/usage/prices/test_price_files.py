import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex_telemetry.usage.prices.price_files import MAX_BYTES, parse
from cortex_telemetry.usage.prices.table import PriceError, load_prices
from tests.fuzz import price_files
from tests.support.pricing import ACME, event, table

HEADER = "provider,model,input,output"
CLEAN = f"""{HEADER},cache_read,above_input_tokens,from
acme,acme-1,2.5,10,0.125,,
acme,acme-1,3.125,15,,200000,2026-03-15
"""
SAVED = {
    "continental": "\ufeffPreise 2026;;;;;;\r\n;;;;;;\r\n"
    "Provider;MODEL;Input;Output;Cache Read;Above input tokens;From\r\n"
    "acme;acme-1;2,50 $;10,00 $;0,125;;\r\n;;;;;;\r\nacme;acme-1;3,125;15;;200.000;15.03.2026\r\n",
    "american": "Provider,Model,Input price ($/1M tokens),Output (USD per MTok),Cached input,"
    "Above input tokens,"
    'Effective from,Notes\nacme,acme-1,$2.50," $10.00 ",$0.125,-,,ours\n'
    'acme,acme-1,$3.125,$15.00,N/A,"200,000",3/15/2026 12:00:00 AM,\n\n"Source: our contract"\n',
    "tabs": CLEAN.replace(",", "\t").replace("200000", "200k").replace("2026-03-15", "15-Mar-26"),
    "a hint and old line ends": "sep=|\r" + CLEAN.replace(",", "|").replace("\n", "\r"),
    "an empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()).replace(
        "200000", "2.00E+05"
    ),
    "json": json.dumps(
        [
            {
                "Provider": "acme",
                "model": "acme-1",
                "input": "$2.50",
                "output": 10,
                "cacheRead": 0.125,
                "from": None,
            },
            {
                **dict(zip(HEADER.split(","), ("acme", "acme-1", 3.125, 15))),
                "above_input_tokens": 2e5,
                "from": "2026-03-15T01:00:00+01:00",
            },
        ]
    ),
}


def rows(text):
    return parse(text.encode(), "prices").rows_of("acme")


def refusal(text):
    with pytest.raises(PriceError) as caught:
        rows(text)
    return str(caught.value)


def test_a_clean_file_gives_exact_decimals():
    assert rows(CLEAN)[1] == {
        "provider": "acme",
        "model": "acme-1",
        "input": Decimal("3.125"),
        "output": 15,
        "above_input_tokens": 200_000,
        "from": "2026-03-15",
    }


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_spreadsheets_save_it_gives_the_same_prices(form):
    assert rows(SAVED[form]) == rows(CLEAN)


def test_a_numbered_row_is_no_comment():
    assert [row["model"] for row in rows(f"#,{HEADER}\n#1,acme,a,1,2\n# old,acme,b,1,2")] == ["a"]


def test_a_windows_code_page_in_a_title_does_no_harm():
    assert parse(f"Tarifs négociés\n{CLEAN}".encode("cp1252"), "prices").rows_of("acme") == rows(CLEAN)


@pytest.mark.parametrize(("other", "meant"), [("25/12/2026", "2026-04-03"), ("12/25/2026", "2026-03-04")])
def test_another_row_can_settle_the_order_of_a_date(other, meant):
    assert rows(f"{HEADER},from\nacme,a,1,2,03/04/2026\nacme,b,1,2,{other}")[0]["from"] == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Title\n\n{HEADER},from\nacme,a,1,2,03/04/2026", "row 4: from '03/04/2026' is ambiguous"),
        (f"{HEADER},from\nacme,a,1,2,26-03-01", "row 2: from '26-03-01' is ambiguous"),
        (f"{HEADER},from\nacme,a,1,2,26/03/01", "row 2: from '26/03/01' is ambiguous"),
        (f"{HEADER}\n#REF!,a,1,2", "row 2: provider '#REF!' is a formula's error"),
        (f"{HEADER},from\nacme,a,1,2,2026-02-30", "row 2: from '2026-02-30' is not a date"),
        (f"{HEADER},from\nacme,a,1,2,March 2026", "is not a date"),
        (f"{HEADER},from\nacme,a,1,2,46082", "is not a date"),
        (f'{HEADER}\nacme,a,"1,250",2.5', "row 2: input '1,250' is ambiguous: it could mean 1.250 or 1250"),
        ("provider;model;input;output\nacme;a;1.250;2", "row 2: input '1.250' is ambiguous"),
        ("provider;model;input;output\nacme;a;1.250;2,5", "row 2: input '1.250' is ambiguous"),
        (f"{HEADER},above_input_tokens\nacme,a,1,2,200.000", "'200.000' is ambiguous"),
        (f"{HEADER},above_input_tokens\nacme,a,1,2,1.5", "is not a count of tokens"),
        (f"{HEADER}\nacme,a,2,5,10", "row 2: it has more cells than the header"),
        (f"{HEADER}\nacme;a;2;10", "row 2: model is missing"),
        (f"{HEADER}\nacme,a,€2,10", "is not a price in US dollars"),
        (f"{HEADER}\nacme,a,-2,10", "is not a price in US dollars"),
        (f"{HEADER}\nacme,a,2¹,10", "is not a price in US dollars"),
        (f"{HEADER}\nacme,a,NaN,10", "is not a price in US dollars"),
        (f"{HEADER}\nacme,a,1e99,10", "is out of range"),
        (f"{HEADER}\nacme,a,,10", "row 2: input is missing"),
        (f"{HEADER},currency\nacme,a,1,2,EUR", "is not USD"),
        (f"{HEADER},hours\nacme,a,1,2,night", "is not a part of the day"),
        (f"{HEADER},cache_reed\n", "unknown column 'cache_reed'. Did you mean 'cache_read'?"),
        (f"{HEADER},Input\n", "'input' is given twice"),
        ("provider,model,input per 1K,output\n", "unknown column 'input per 1K'"),
        ("provider,model,input (€),output\n", "unknown column 'input (€)'"),
        (f"Prices per 1K tokens\n{HEADER}\n", "Give prices per million tokens"),
        ("provider,model,input\n", "the header has no column 'output'"),
        ("", "found no header row"),
        (f"{HEADER}\nacme,a,1,2\nACME,A,1,3", "row 3: it prices the same calls to A as row 2"),
        (f"{HEADER},aliases\nacme,a,1,2,x\nacme,b,1,2,x", "row 3: the alias 'x' already names another model"),
        ('{"prices": [', "not valid JSON"),
        ('{"version": "1"}', "no list of prices"),
        ('{"prices": [3]}', "row 1: it must be an object"),
        ('{"prices": [{"input": 1, "input": 2}]}', "'input' is given twice"),
        (json.dumps([ACME, {**ACME, "input": True}]), "row 2: input 'True' is not a price"),
    ],
)
def test_a_bad_file_gets_the_row_and_the_cause(text, message):
    assert message in refusal(text)


def test_files_past_the_limits_are_refused():
    assert "over the limit of 1000 columns" in refusal(HEADER + ",note" * 1000)
    assert "over the limit of 4096 characters" in refusal(json.dumps([{**ACME, "input": "1" * 10**6 + "x"}]))
    assert "over the limit of 8 MiB" in refusal(" " * (MAX_BYTES + 1))
    with pytest.raises(PriceError, match="save the file as UTF-8"):
        parse(CLEAN.encode("utf-16"), "prices.csv")
    with pytest.raises(PriceError, match=r"Cannot read the price file absent\.csv"):
        load_prices("absent.csv")


def test_aliases_give_deployments_a_price():
    assert table({**ACME, "aliases": ["Prod-EU"]}).cost(event(model="prod-eu")) == 2


def test_the_version_names_both_tables_and_follows_a_files_content():
    assert table(ACME).version == f"test + {load_prices().version}"
    assert parse(CLEAN.encode(), "ours.csv").version != parse(CLEAN.encode() + b"\n", "ours.csv").version


@given(st.sampled_from(price_files.SEEDS), st.integers(0, 200), st.text('019.,;:/-"$e\n\0{[', max_size=5))
def test_a_damaged_file_gives_prices_or_a_price_error(seed, place, damage):
    price_files.check(seed[:place] + damage.encode() + seed[place + 1 :])


@pytest.mark.parametrize(
    ("days", "counts"),
    [("Sat-Mon", "a=0.5 b=0"), ("saturday, Sunday, MON", "a = 0.5, b=0"), ("mon; sat – sun", "a=0,5;b=free")],
)
def test_days_and_prices_of_counts_as_people_write_them(days, counts):
    sheet = parse(
        f'provider,model,input,output,days,per_count\nacme,m,1,1,"{days}","{counts}"'.encode(), "p.csv"
    )
    (row,) = sheet.rows_of("acme")
    assert (row["days"], row["per_count"]) == ("mon sat sun", "a=0.5 b=0")


@pytest.mark.parametrize(
    ("column", "value"),
    [("days", "weekend"), ("per_count", "0.5"), ("per_count", "a=1 a=2"), ("per_count", "a=-1")],
)
def test_bad_days_or_prices_of_counts_are_refused(column, value):
    with pytest.raises(PriceError, match=f"row 2: {column} "):
        parse(f"provider,model,input,output,{column}\nacme,m,1,1,{value}".encode(), "p.csv")
