import statistics
import time

from tests.support.browsing import chromium, long_story, serving, trace_id

SPANS = 10_000
FRAME_MS = 1000 / 60
# Scroll as a fast wheel does. The browser's own clock says what each frame cost its main thread.
SCROLL = """async (tree, frames) => {
    for (let frame = 0; frame < frames; frame++) {
        tree.scrollTop += 140;
        await new Promise(requestAnimationFrame);
    }
}"""


def test_a_long_trace_opens_and_scrolls(report, tmp_path):
    with serving(long_story(SPANS).store(tmp_path)) as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 860})

        def opening():
            page.goto("about:blank")
            started = time.perf_counter()
            page.goto(f"{url}#/traces/{trace_id(1)}")
            page.wait_for_function("() => document.querySelector('[role=treeitem]')")
            return (time.perf_counter() - started) * 1000

        opened = statistics.median(opening() for _ in range(3))
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy_ms():
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        frames, before = 120, busy_ms()
        page.get_by_role("tree").evaluate(SCROLL, frames)
        frame = (busy_ms() - before) / frames
        assert page.get_by_text("task 605", exact=True).is_visible()

    report("ui: open a trace of 10,000 spans in Chromium", opened, unit="ms")
    report(
        "ui: scroll that trace, for each frame", frame, FRAME_MS, unit="ms", floor=1, against="a 60 Hz frame"
    )
