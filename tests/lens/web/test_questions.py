"""In Chromium: a click opens the figure that was clicked, and nothing typed or chosen is lost."""

import contextlib
import re
import uuid

import pytest

import cortex_telemetry as ct
from cortex_telemetry.records import Score, SpanEvent
from tests.support import postgres
from tests.support.browsing import HOUR_MS, MARKUP, START_NS, Story, expect, figure, serving, trace_id

DAY_MS = 24 * HOUR_MS


@pytest.fixture
def show(page, tmp_path):
    """Serve a story, and open one of its views."""
    with contextlib.ExitStack() as stack:
        yield lambda story, view: page.goto(f"{stack.enter_context(serving(story.store(tmp_path)))}#/{view}")
        page.goto("about:blank")  # Before the server stops under its last queries.


def rows(page):
    return page.locator("tbody tr")


def spend(page):
    return figure(page, "Spend").first


def test_a_bar_opens_the_traces_that_spent_in_it_whenever_they_began(page, show):
    story = Story()
    batch = story.span("batch", 1, 14.9 * HOUR_MS, HOUR_MS)
    story.call(batch, 0, 1, (5000, 0))
    story.call(batch, 0.5 * HOUR_MS, 1, (5_400_000, 0))
    story.call(story.span("chat", 2, 15.5 * HOUR_MS, 9), 0, 1, (10_000, 0), incomplete="abandoned")
    show(story, "?since=2026-03-03&until=2026-03-04")
    expect(figure(page, "Tokens").first).to_have_text("≥ 5,410,000")
    for label in "Spend", "Tokens":
        expect(page.get_by_role("group", name=label, exact=True).locator(".shortfall")).to_have_count(1)
    page.get_by_role("group", name="Spend", exact=True).press("ArrowRight")
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_text([re.compile(r"^batch.*\$10.81\$10.80$"), re.compile(r"^chat.*\$0.0200$")])
    expect(spend(page)).to_have_text("$10.82")


def test_every_row_of_the_bill_opens_its_own_figure(page, show):
    story = Story()
    for number, (day, tenant) in enumerate(
        [(0, "a"), (26, "a"), (27, None), (28, ""), (31, "a"), (40, "a")], 1
    ):
        turn = story.span("turn", number, day * DAY_MS, 9, {} if tenant is None else {"tenant_id": tenant})
        story.call(turn, 0, 1, (5000 * 2**number, 0, 1000))
    show(story, "cost?by=month,tenant_id&since=2026-03-28&until=2026-04-03")
    expect(page.locator("th").last).to_have_text("Cost")
    expect(page.locator("thead")).to_contain_text("Cache readCache saved")
    amounts = ["$0.1582", "$0.0782", "$0.0382", "$0.3182"]
    for place, amount in enumerate(amounts):
        expect(page.locator("tbody td:last-child")).to_have_text(amounts)
        rows(page).nth(place).get_by_role("link").nth(place % 2).click()
        expect(page.locator("tfoot td").last).to_have_text(amount)
        expect(spend(page)).to_have_text(amount)
        page.go_back()


def test_the_bill_says_why_calls_are_unpriced_or_incomplete(page, url):
    page.goto(f"{url}#/cost")
    expect(page.locator(".notice")).to_contain_text("acme mystery: 1 unpriced call")
    expect(page.locator(".notice")).to_contain_text("acme acme-1: 1 incomplete call")


def test_typed_text_counts_whichever_control_is_used_next(page, url):
    page.goto(f"{url}#/traces")
    expect(rows(page)).to_have_count(5)
    page.get_by_role("searchbox").fill("llm_call acme-1")
    page.get_by_label("Since").fill("2026-03-02 09:30")
    page.get_by_label("Add a filter").fill("tenant_id != south")
    page.get_by_label("Order").select_option("cost")
    expect(rows(page).locator("code")).to_have_text(["00000005", "00000002", "00000004"])

    page.get_by_role("searchbox").fill("web_search")
    page.get_by_role("link", name="All", exact=True).click()
    expect(rows(page).locator("code")).to_have_text(["00000002", "00000001"])
    page.get_by_role("searchbox").press("Escape")
    expect(rows(page)).to_have_count(4)

    page.get_by_label("Until").fill("2026-03-02 11:00")
    page.get_by_role("link", name="Cost", exact=True).click()
    expect(spend(page)).to_have_text("$0.0700")
    page.get_by_label("Since").fill("2026-03-02 10:00")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert download.value.path().read_text("utf-8-sig").splitlines()[1].startswith("north,1,10000,2000,0.04,")
    expect(spend(page)).to_have_text("$0.0400")


def test_a_longer_list_is_laid_out_anew_and_comes_back_as_it_was_left(page, show):
    story = Story()
    for number in range(1, 61):
        root = story.span(f"job {number}", number, number * 1000, 900 if number == 1 else 9)
        who = {name: str(uuid.UUID(int=number)) for name in ("tenant_id", "user_id", "feature")}
        story.call(story.span("inner", root, 0, 2, who if number < 9 else {}), 0, 1, (5000, 0))
    page.set_viewport_size({"width": 1100, "height": 700})
    show(story, "traces")
    page.get_by_role("button", name="Show more").click()
    expect(rows(page).last).to_contain_text(str(uuid.UUID(int=1)))
    assert (
        rows(page).first.locator(".meter").evaluate("each => each.style.getPropertyValue('--share')")
        == "0.01"
    )
    link = page.get_by_role("link", name="job 2", exact=True)
    link.scroll_into_view_if_needed()
    expect(rows(page).nth(58).locator("td").last).to_be_in_viewport(ratio=0.99)
    link.click()
    expect(page.get_by_role("tree")).to_be_visible()
    for leave in page.go_back, page.reload:
        leave()
        expect(link).to_be_in_viewport()


def test_a_waterfall_keeps_its_zoom_folds_and_search(page, url):
    page.goto(f"{url}#/traces/{trace_id(1)}")
    page.get_by_label("Find a span").fill("delegation writer")
    page.get_by_role("tree").press("z")
    page.keyboard.press("ArrowLeft")
    for come_back in page.reload, page.go_back:
        come_back()
        expect(page.get_by_role("treeitem", selected=True)).to_contain_text("delegation writer+1")
        expect(page.get_by_role("button", name="Whole trace")).to_be_visible()
        expect(page.locator(".matched")).to_have_count(1)
        page.get_by_role("link", name="Cost", exact=True).click()
        expect(spend(page)).to_be_visible()


def test_stopped_steps_show_and_the_slowest_span_and_any_text_can_be_found(page, show):
    story = Story()
    root = story.span("turn", 1, 0, 1000)
    story.span("tool_execution", root, 0, 100, {"tool_name": "pay", "approved": False})
    story.span("fetch", root, 100, 600, {"cancelled": True})
    story.span("note", root, 700, 300, events=(SpanEvent("visit", START_NS, {"place": "école"}),))
    show(story, "traces?search=ÉCOLE")
    rows(page).click()
    expect(page.locator(".stopped .badge")).to_have_text(["rejected", "cancelled"])
    selected = page.get_by_role("treeitem", selected=True)
    page.locator(".slowest").get_by_role("button", name="pay").click()
    expect(selected).to_contain_text("pay")
    for name in "fetch", "note":
        page.get_by_role("button", name="Slowest").click()
        expect(selected).to_contain_text(name)
    for text, name in ("tool_execution pay", "pay"), ("ÉCOLE", "note"):
        page.get_by_label("Find a span").fill(text)
        expect(selected).to_contain_text(name)


def test_a_candidate_that_is_scored_again_shows_once(page, show):
    story = Story()
    run = story.span("optimizer_run", 1, 0, 9, {"pareto_front": ["a"]})
    for at, score in enumerate([0.9, 0.5]):
        story.span("optimizer_candidate", run, at, 0, {"candidate": "a", "scores": {"x": score, "y": score}})
    show(story, f"optimizers/{trace_id(1)}")
    expect(figure(page, "Pareto front")).to_have_text(["1", "of 1 candidate"])
    expect(page.get_by_role("group", name="Pareto plot").locator(".dot")).to_have_count(1)
    expect(rows(page)).to_have_text(["afront0.50.5"])


def test_from_a_bad_score_to_its_session_as_a_chat(page, show):
    story, session = Story(), f"a/b?{MARKUP}"
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'Say "hi"\nnow'}]
    reply = [
        {"role": "assistant", "parts": [{"type": "tool_call", "name": "wave", "arguments": {"to": MARKUP}}]}
    ]
    for number, value in (1, 0.9), (2, 0.2):
        turn = story.span("agent_turn", number, number * 1000, 9, {"session_id": session})
        story.call(turn, 0, 1, (5000, 0)).attributes.update(prompt=asked, completion=reply)
        story.calls[-1] = story.calls[-1]._replace(session_id=session)
        story.scores.append(Score(str(number), "helpful", value, START_NS, turn.trace_id, comment=MARKUP))
    show(story, "traces")
    page.get_by_label("Add a filter").fill("score.helpful<0.5")
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_text([re.compile("00000002helpful 0.2")])
    rows(page).click()
    page.get_by_role("treeitem").last.click()
    said = ["systemBe brief.", 'userSay "hi"\nnow', f'assistantwave{{"to":"{MARKUP}"}}']
    expect(page.locator(".said")).to_have_text(said)
    page.get_by_role("link", name="Session", exact=True).click()
    expect(page.locator(".said")).to_have_text(said + said[1:])
    expect(page.get_by_label("Turn 2").get_by_label("Scores")).to_have_text(f"helpful 0.2 {MARKUP}")
    expect(figure(page, "Cost")).to_have_text(["$0.0200", "2 calls"])
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name="Sessions").click()
    expect(rows(page)).to_have_text([re.compile(r"helpful 0.55.*210,000\$0.0200")])


def test_stats_stand_beside_the_period_before_and_lead_to_the_slowest_traces(page, url):
    page.goto(f"{url}#/stats?by=tool_name&since=2026-03-02 10:00&until=2026-03-02 11:00")
    was = ["web_search", "1was 1", "0was 1", "0%↓ was 100%", *["100 ms↓ was 300 ms"] * 3]
    expect(page.locator("tbody td")).to_have_text(was)
    rows(page).click()
    expect(rows(page).locator("code")).to_have_text(["00000002"])


def test_a_ledger_in_postgresql_shows_its_bill_and_no_other_view(page, sample):
    with postgres.server() as running:
        address = running.new_database()
        sample.load_into(address)
        with serving(ct.Lens(address, prices=sample.prices)) as url:
            page.goto(url)
            expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Cost"])
            page.get_by_role("link", name="north").click()
            expect(spend(page)).to_have_text("$0.0700")
            page.get_by_role("group", name="Spend", exact=True).press("ArrowRight")
            page.keyboard.press("Enter")
            expect(spend(page)).to_have_text("$0.0300")
            expect(rows(page).locator("td").last).to_have_text("$0.0300")
            assert postgres.PASSWORD not in page.content()


def test_a_long_latency_has_round_marks_and_a_filter_takes_the_inequality_of_sql(page, show):
    story = Story()
    story.call(story.span("batch", 1, 0, HOUR_MS / 3), 0, 1, (5000, 0))
    show(story, "")
    expect(page.get_by_role("group", name="Trace latency")).to_contain_text("10 min")
    show(story, "cost")
    page.fill("#filter", "model<>none")
    page.keyboard.press("Enter")
    expect(page.locator(".chip")).to_have_text("model != none")
