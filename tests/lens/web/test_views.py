"""The views of ``ui``, in Chromium."""

import re
import zipfile

import pytest

from tests.support.browsing import FORMULA, MARKUP, Story, expect, figure, serving, trace_id


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def expect_rows(scope, rows):
    """Each row's text, with its cells apart."""
    expect(scope.locator("tbody tr")).to_have_text(rows, use_inner_text=True)


def read_chart(page, label, steps):
    page.get_by_role("group", name=label, exact=True).focus()
    for _ in range(steps):
        page.keyboard.press("ArrowRight")
    return page.locator(".tooltip:not(:empty)")


def test_from_the_overview_to_a_tenant_a_trace_a_span_the_bill_and_the_pareto_plot(page, url):
    page.goto(url)
    expect(figure(page, "Spend")).to_have_text(["$0.2020", "9 calls1 unpriced1 incomplete"])
    expect(figure(page, "Tokens")).to_have_text(["≥ 68,000", "57,500 in · 10,500 out"])
    expect(figure(page, "Traces")).to_have_text(["5", "25 spans"])
    expect(figure(page, "With errors")).to_have_text(["20%", "1 trace"])
    expect(figure(page, "Latency, p50")).to_have_text(["2 s", "p95 4 s · p99 4 s"])
    tenants = [
        "(none) 2 $0.1000",
        "north 3 $0.0700",
        "south 3 $0.0200 1 unpriced 1 incomplete",
        "=1+1 1 $0.0120",
    ]
    expect_rows(card(page, "Top tenants"), tenants)
    expect_rows(card(page, "Top models"), ["acme-1 8 $0.2020 1 incomplete", "mystery 1 unknown 1 unpriced"])
    expect_rows(card(page, "Top tools"), ["web_search 2 1 100 ms", f"{MARKUP} 1 0 50 ms"])

    page.get_by_role("link", name="north").click()
    expect(figure(page, "Spend")).to_have_text(["$0.0700", "3 calls"])
    expect_rows(
        page,
        [
            "agent_turn 00000002 north 2026-03-02 10:00:00 1 s 3 12,000 $0.0400",
            "agent_turn 00000001 1 error north 2026-03-02 09:00:00 2 s 5 9,000 $0.0300",
        ],
    )

    page.get_by_role("cell", name="$0.0300").click()
    # The turn also carries its calls' sum as an attribute, which must not be added to them.
    expect(figure(page.locator(".trace-summary"), "Cost")).to_have_text(["$0.0300", "2 calls"])
    expect(page.get_by_role("treeitem")).to_have_text(
        [
            "agent_turn 2 s 200 ms 9K $0.0300",
            "llm_call acme-1 1 retry 600 ms 600 ms 3K $0.0100",
            "tool_execution web_search error 300 ms 300 ms",
            "delegation writer 900 ms 100 ms 6K $0.0200",
            "llm_call acme-1 800 ms 800 ms 6K $0.0200",
        ],
        use_inner_text=True,
    )

    page.get_by_role("treeitem").nth(1).click()
    expect(page).to_have_url(re.compile(r"\?span=0+2$"))
    page.reload()
    detail = page.get_by_label("Span details")
    expect(figure(detail, "Cost")).to_have_text(["$0.0100", "1 call"])
    expect(figure(detail, "Tokens")).to_have_text(["3,000", "2,500 in · 500 out"])
    expect(detail.locator("details")).to_have_text("retry +200 ms reason rate_limit", use_inner_text=True)

    page.get_by_role("link", name="Cost", exact=True).click()
    page.get_by_role("link", name="north").click()
    expect_rows(page, ["acme-1 100% 3 17,500 3,500 $0.0700"])
    page.get_by_label("Remove the filter tenant_id = north").click()
    expect(page.locator("tfoot")).to_have_text(
        "Total 9 ≥ 57,500 ≥ 10,500 1 unpriced 1 incomplete $0.2020", use_inner_text=True
    )

    page.get_by_role("link", name="Optimizers").click()
    page.get_by_role("link", name="gepa").click()
    expect(figure(page, "Pareto front")).to_have_text(["2", "of 4 candidates"])
    expect(figure(page, "Cost")).to_have_text(["$0.1000", "2 calls"])
    expect(card(page, "Pareto front").locator(".dot")).to_have_count(4)
    expect(card(page, "Pareto front")).to_contain_text("words (lower is better)")
    expect_rows(page, ["c3 front selected 2 0.9 100", "c2 front 1 0.5 80", "c1 1 0.6 120", "c4 2 0.4 150"])
    expect(read_chart(page, "Convergence of accuracy", 2)).to_have_text("Round 2Best so far0.9Pareto front2")
    expect(read_chart(page, "Pareto plot", 2)).to_have_text("c3accuracy0.9words100")
    page.keyboard.press("Enter")
    expect(detail.get_by_role("heading", level=2)).to_have_text("optimizer_candidate c3")


def test_the_keyboard_alone_reads_a_chart_searches_and_opens_a_trace(page, url):
    page.goto(url)
    expect(read_chart(page, "Spend", 1)).to_have_text("From 2026-03-02 09:00 UTCSpend$0.0300")
    page.keyboard.press("Enter")
    expect_rows(page, [re.compile("00000001")])

    page.get_by_role("link", name="All", exact=True).press("Enter")
    expect(page.locator("tbody tr")).to_have_count(5)
    page.keyboard.press("/")
    page.keyboard.type("WEB_search\n")
    expect_rows(page, [re.compile("00000002"), re.compile("00000001")])
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.locator("tbody a").first.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("tree")).to_be_focused()
    assert page.url.endswith(trace_id(1))
    page.keyboard.press("3")
    expect(page).to_have_title("Cost · Lens")


def test_the_cost_explorer_groups_sorts_filters_and_downloads(page, url):
    page.goto(f"{url}#/cost?by=model")
    page.get_by_role("group", name="Group").get_by_role("link", name="day").click()
    expect(page.locator("tbody tr").first).to_contain_text("2026-03-02")
    page.get_by_label("Add a filter").fill(f"tenant_id={FORMULA}")
    page.keyboard.press("Enter")
    expect_rows(page, ["acme-1 2026-03-02 100% 1 1,000 1,000 $0.0120"])

    page.get_by_role("link", name="2026-03-02").click()
    expect_rows(page, ["(none) 100% 1 1,000 1,000 $0.0120"])
    expect(page.get_by_label("Until")).to_have_value("2026-03-03 00:00")
    page.get_by_label("Another field").fill("hour")
    page.keyboard.press("Enter")
    expect_rows(page, ["(none) 2026-03-02T12:00 100% 1 1,000 1,000 $0.0120"])

    page.goto(f"{url}#/cost?until=2026-03-02T13:00")
    page.get_by_role("link", name="Tokens in").click()
    expect(page.locator("th[aria-sort]")).to_have_text("Tokens in")
    expect(page.get_by_role("link", name="Tokens in")).to_be_focused()
    expect(page.locator("tbody td:first-child")).to_have_text(["north", "south", FORMULA])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert "\n'=1+1,1,1000,1000,0.012,0,0," in download.value.path().read_text().replace('"', "")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download XLSX").click()
    assert zipfile.is_zipfile(download.value.path())
    with page.expect_download() as download:
        page.get_by_role("link", name="Download Calls").click()
    header, *calls = download.value.path().read_text().splitlines()
    assert ("provider_request_id" in header, len(calls)) == (True, 7)


def test_more_traces_load_a_page_at_a_time(page, tmp_path):
    story = Story()
    for number in range(1, 61):
        story.span(f"job {number}", number, 0, 10)
    with serving(story.store(tmp_path)) as address:
        page.goto(f"{address}#/traces")
        page.get_by_role("button", name="Show more").click()
        expect(page.locator("tbody a")).to_have_text([f"job {number}" for number in range(60, 0, -1)])
        expect(page.get_by_role("button", name="Show more")).to_have_count(0)


def test_an_empty_store_a_bad_date_and_a_stopped_server_each_say_what_to_do(page, problems, url, tmp_path):
    drops = {("span", "queue_full"): 7, ("usage", "disk_full"): 2}
    with serving(Story().store(tmp_path, drops=drops)) as address:
        page.goto(f"{address}#/cost")
        expect(page.locator(".notice")).to_contain_text("2 model calls")
        page.goto(address)
        expect(page.locator("main")).to_contain_text("The store is empty")
        expect(page.locator(".notice")).to_contain_text("7 spans")
        for key, words in ("2", "No traces yet"), ("3", "No model calls"), ("6", "No optimizer runs"):
            page.keyboard.press(key)
            expect(page.locator(".message")).to_contain_text(words)
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")

    page.goto(f"{url}#/?since=soon")
    expect(page.get_by_role("alert")).to_contain_text("Cannot read the date 'soon'")
    page.get_by_label("Since").fill("2026-03-03")
    page.keyboard.press("Enter")
    expect(card(page, "Trace latency")).to_contain_text("No traces in this period")
    page.goto(f"{url}#/traces/abc")
    expect(page.get_by_role("alert")).to_contain_text("starts with 'abc'")
    problems[:] = [each for each in problems if not each.startswith("Failed to load resource")]


def test_the_theme_follows_the_system_until_one_is_chosen(page, url):
    light, dark = "rgb(246, 247, 249)", "rgb(14, 17, 22)"
    page.emulate_media(color_scheme="dark")
    page.goto(url)
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


@pytest.mark.parametrize(
    "path", ["", "traces", f"traces/{trace_id(4)}", "cost", "stats", f"optimizers/{trace_id(5)}"]
)
def test_a_view_fits_a_phone_and_makes_no_element_of_a_name(page, url, path):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{url}#/{path}")
    expect(page.locator("tbody tr, [role=treeitem]").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("main img").count() == 0
