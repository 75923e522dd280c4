"""The waterfall in Chromium: served, as a file, and in a notebook."""

import pytest

from cortex_telemetry.lens.views.page import trace_page
from tests.support.browsing import FORMULA, MARKUP, Story, expect, figure, long_story, trace_id


def open_file(page, trace, folder):
    path = folder / "trace.html"
    path.write_text(trace_page(trace), encoding="utf-8")
    page.goto(path.as_uri())
    page.get_by_role("tree").focus()


def selected(page):
    return page.get_by_role("treeitem", selected=True)


@pytest.mark.parametrize("form", ["served", "file", "notebook"])
def test_names_and_attributes_stay_text(page, sample, url, tmp_path, form):
    trace, scope, requests = sample.trace(trace_id(4)), page, []
    page.on("request", lambda request: requests.append(request.url))
    if form == "served":
        page.goto(f"{url}#/traces/{trace.trace_id}")
    elif form == "file":
        open_file(page, trace, tmp_path)
    else:
        page.set_content(trace._repr_html_())
        scope = page.frame_locator("iframe")

    names = [MARKUP, f"tool_execution {MARKUP}", r"\x1b[31mred\u202e", "llm_call acme-1"]
    expect(scope.get_by_role("treeitem").locator(".name")).to_have_text(names)
    expect(scope.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(scope.locator(".fields").first.locator("dd")).to_have_text([FORMULA, MARKUP])
    expect(scope.locator(".detail .notice")).to_have_text("Dropped at the span's limits: 3 attributes.")
    scope.get_by_role("treeitem").nth(2).click()
    expect(scope.locator("details dd")).to_have_text("<!--<script>")
    assert scope.locator("main img").count() == page.locator("img[onerror]").count() == 0
    assert all(address.startswith((url, tmp_path.as_uri())) for address in requests)


def test_keys_move_fold_find_and_zoom(page, sample, tmp_path):
    open_file(page, sample.trace(trace_id(1)), tmp_path)
    expect(page.locator(".detail")).to_contain_text("9223372036854775807")
    expect(page.locator(".slowest li").first).to_have_text("llm_call acme-1 ×21.4 s")
    steps = [
        ("e", "tool_execution", 5),
        ("End", "llm_call", 5),
        ("ArrowLeft", "delegation", 5),
        ("ArrowLeft", "+1", 4),
        ("ArrowRight", "delegation", 5),
        ("ArrowUp", "tool_execution", 5),
        ("Home", "agent_turn", 5),
        ("Enter", "+4", 1),
    ]
    for key, words, rows in steps:
        page.keyboard.press(key)
        expect(selected(page)).to_contain_text(words)
        expect(page.get_by_role("treeitem")).to_have_count(rows)

    page.get_by_label("Find a span").fill("WRITER")
    expect(selected(page)).to_contain_text("delegation")

    def bar_place():
        bar, track = (selected(page).locator(part).bounding_box() for part in (".bar", ".track"))
        return (bar["x"] - track["x"]) / track["width"], bar["width"] / track["width"]

    assert bar_place() == pytest.approx((0.5, 0.45), abs=0.02)
    page.get_by_role("button", name="Zoom to span").click()
    assert bar_place() == pytest.approx((0, 1), abs=0.02)


def test_a_missing_parent_is_a_marked_gap_and_the_cost_is_whole(page, sample, tmp_path):
    open_file(page, sample.trace(trace_id(3)), tmp_path)
    summary = page.locator(".trace-summary")
    expect(figure(summary, "Spans")).to_have_text(["4", "1 missing"])
    expect(figure(summary, "Cost")).to_have_text(["$0.0200", "3 calls1 unpriced1 incomplete"])
    expect(page.get_by_role("treeitem").first).to_contain_text("missing parent ffffffffffffffff")
    expect(page.get_by_role("treeitem").locator(".cost")).to_have_text(
        ["", "$0.0200", "$0.0200", "unknown", "unknown"]
    )
    page.keyboard.press("End")
    expect(figure(page.locator(".detail"), "Tokens")).to_have_text(["unknown", ""])


def test_a_call_whose_span_was_lost_is_named_beside_the_total(page, tmp_path):
    story = Story()
    story.call(story.span("job", 1, 0, 0), 0, 0, (5000, 0))
    story.spans.pop()
    open_file(page, story.store(tmp_path).trace(), tmp_path)
    expect(page.locator(".notice")).to_have_text(
        "The total includes 1 call with no span in the store, costing $0.0100."
    )


def test_a_link_leads_to_the_span_of_another_trace(page, url):
    page.goto(f"{url}#/traces/{trace_id(2)}")
    page.get_by_role("link", name=trace_id(1)).click()
    expect(selected(page)).to_contain_text("delegation writer")


def test_a_trace_of_ten_thousand_spans_draws_only_the_rows_in_sight(page, tmp_path):
    open_file(page, long_story(10_000).store(tmp_path).trace(), tmp_path)
    expect(figure(page.locator(".trace-summary"), "Cost")).to_have_text(["$3.0000", "1,000 calls"])
    page.get_by_role("tree").evaluate("tree => tree.scrollTop = tree.scrollHeight / 2")
    expect(page.get_by_text("task 5005", exact=True)).to_be_in_viewport()
    page.keyboard.press("End")
    expect(selected(page)).to_contain_text("task 9999")
    expect(selected(page)).to_be_in_viewport()
    assert page.get_by_role("treeitem").count() < 100
    page.get_by_role("button", name="Collapse").click()
    expect(selected(page)).to_contain_text("step 9991")
