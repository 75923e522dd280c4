"""A small store whose figures are known, the lens server on it, and Chromium to look at it."""

import contextlib
import itertools
import threading

import cortex_telemetry as ct
from cortex_telemetry.lens.times import from_ns
from cortex_telemetry.lens.web.server import LensServer
from cortex_telemetry.records import SpanEvent, SpanLink, SpanRecord, Tokens, UsageEvent
from tests.support import stores
from tests.support.subjects import package, program

# 2026-03-02 09:00 UTC. The odd nanosecond is beyond a JavaScript number.
START_NS = 1_772_442_000 * 10**9 + 1
MILLISECOND = 10**6
HOUR_MS = 3_600_000
MARKUP = "</script><img src=x onerror=alert(1)>"
ESCAPES = "\x1b[31mred\u202e"
FORMULA = "=1+1"

_QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def trace_id(number):
    return f"{number:08x}" * 4


class Story:
    """Spans and calls at chosen times, in milliseconds after START_NS."""

    def __init__(self):
        self.spans, self.calls, self.scores = [], [], []
        self._ids = itertools.count(1)

    def span(self, name, under, at, length, attributes=None, **fields):
        """``under`` is the parent, which lends its start and its tenant, or the number of a new trace."""
        attributes = attributes or {}
        if isinstance(under, int):
            place = {"trace_id": trace_id(under), "parent_id": None, **fields}
            start = START_NS + round(at * MILLISECOND)
        else:
            place = {"trace_id": under.trace_id, "parent_id": under.span_id, **fields}
            start = under.start_ns + round(at * MILLISECOND)
            if "tenant_id" in under.attributes:
                attributes = {"tenant_id": under.attributes["tenant_id"], **attributes}
        times = {"start_ns": start, "end_ns": start + round(length * MILLISECOND)}
        record = SpanRecord(name, span_id=f"{next(self._ids):016x}", attributes=attributes, **times, **place)
        self.spans.append(record)
        return record

    def call(self, under, at, length, tokens, model="acme-1", incomplete=None, **fields):
        span = self.span("llm_call", under, at, length, {"provider": "acme", "model": model}, **fields)
        context = {name: value for name, value in span.attributes.items() if name == "tenant_id"}
        usage = (tokens and Tokens(*tokens), None, context, False, from_ns(span.end_ns))
        ids = {"trace_id": span.trace_id, "span_id": span.span_id}
        self.calls.append(
            UsageEvent(span.span_id, "chat", "acme", model, model, *usage, **ids, incomplete=incomplete)
        )
        return span

    def store(self, folder, drops=None):
        """Write ``lens.db`` and ``prices.json``, and open them. acme-1 costs $2 in and $10 out."""
        path = stores.store(self.spans, self.calls, folder / "lens.db", drops)
        with contextlib.closing(stores.backend(path)) as writer:
            writer.write_scores(self.scores)
        return ct.Lens(path, prices=stores.price_file(path=folder / "prices.json"))


def sample_story():
    """Five traces, an hour apart: north $0.03 and $0.04, south $0.02, "=1+1" $0.012, and nobody $0.10."""
    story = Story()
    # The turn carries the sum of its calls, as a real one does.
    turn = story.span("agent_turn", 1, 0, 2000, {"tenant_id": "north", "cost_usd": 0.03, "big": 2**63 - 1})
    retry = SpanEvent("retry", turn.start_ns + 300 * MILLISECOND, {"reason": "rate_limit"})
    story.call(turn, 100, 600, (2500, 500), events=(retry,))
    failure = {"status": "error", "status_message": "TimeoutError: no answer"}
    story.span("tool_execution", turn, 700, 300, {"tool_name": "web_search"}, **failure)
    helper = story.span("delegation", turn, 1000, 900, {"agent": "writer"})
    story.call(helper, 50, 800, (5000, 1000))

    link = SpanLink(turn.trace_id, helper.span_id, {"why": "follows"})
    later = story.span("agent_turn", 2, HOUR_MS, 1000, {"tenant_id": "north"}, links=(link,))
    story.call(later, 0, 500, (10_000, 2000))
    story.span("tool_execution", later, 500, 100, {"tool_name": "web_search"})

    orphan = story.span("job", 3, 2 * HOUR_MS, 4000, {"tenant_id": "south"}, parent_id="f" * 16)
    story.call(orphan, 0, 1000, (5000, 1000))
    story.call(orphan, 1000, 1000, (4000, 1000), model="mystery")
    story.call(orphan, 2000, 1000, None, incomplete="abandoned")

    odd = story.span(
        MARKUP, 4, 3 * HOUR_MS, 500, {"tenant_id": FORMULA, MARKUP: MARKUP}, dropped_attributes=3
    )
    story.span("tool_execution", odd, 0, 50, {"tool_name": MARKUP})
    story.span(ESCAPES, odd, 50, 50, events=(SpanEvent(MARKUP, odd.start_ns, {"note": "<!--<script>"}),))
    story.call(odd, 100, 300, (1000, 1000))

    _add_optimizer_run(story)
    return story


def _add_optimizer_run(story):
    outcome = {"selected": "c3", "artifact": "prompts/v7.json", "pareto_front": ["c2", "c3"], "rounds": 2}
    run = story.span(
        "optimizer_run", 5, 4 * HOUR_MS, 3000, {"optimizer": "gepa", "minimize": ["words"], **outcome}
    )
    rounds = [
        ((0.6, 80), {"c1": (0.6, 120), "c2": (0.5, 80)}),
        ((0.9, 80), {"c3": (0.9, 100), "c4": (0.4, 150)}),
    ]
    for number, (best, candidates) in enumerate(rounds, 1):
        facts = {"round": number, "pareto_front_size": 2, "best": dict(zip(("accuracy", "words"), best))}
        this_round = story.span("optimizer_round", run, 1500 * (number - 1), 1500, facts)
        story.call(this_round, 0, 1000, (15_000, 2000))
        for place, (name, scores) in enumerate(candidates.items()):
            facts = {"candidate": name, "scores": dict(zip(("accuracy", "words"), scores))}
            story.span("optimizer_candidate", this_round, 1100 + place, 0, facts)


def long_story(spans):
    """One trace, in steps of ten spans that each make a call."""
    story = Story()
    root = story.span("batch", 1, 0, spans, {"tenant_id": "north"})
    while len(story.spans) < spans:
        number = len(story.spans)
        if number % 10 == 1:
            step = story.span(f"step {number}", root, number, 10)
        elif number % 10 == 2:
            story.call(step, 1, 1, (1000, 100))
        else:
            story.span(f"task {number}", step, (number - 1) % 10, 1, {"item": number, "queue": "bulk"})
    return story


@contextlib.contextmanager
def serving(lens):
    """The address of a server on ``lens``."""
    with LensServer(lens) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


@contextlib.contextmanager
def chromium():
    executable = program("chromium")
    with (
        package("playwright.sync_api").sync_playwright() as playwright,
        contextlib.closing(
            playwright.chromium.launch(executable_path=executable, args=_QUIET_FLAGS)
        ) as browser,
    ):
        yield browser


def expect(subject):
    """Playwright's assertions, with patience for a busy machine."""
    assertions = package("playwright.sync_api").expect
    assertions.set_options(timeout=30_000)
    return assertions(subject)


def figure(scope, label):
    """The value and the notes of one labelled figure."""
    return scope.locator(f'[data-figure="{label}"] dd')
