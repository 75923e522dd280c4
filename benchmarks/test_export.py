import random

from benchmarks.exporters import exporting, spans_with
from benchmarks.tracers import SDK, SPANS

WORDS = (
    "the a of to and in is that for it with as on be by this are from or an customer order refund model "
    "answer question search result document summary account shipping delay policy invoice, however, please "
    "today. Thanks. I We The Note: don't it's \"quoted\" (see below) 2026 $40 follow-up\n"
).split(" ")


def prose(seed, characters):
    return " ".join(random.Random(seed).choices(WORDS, k=characters // 4))[:characters]


def test_exported_span(compare):
    attributes = [
        {"user": f"user-{number}", "route": f"/items/{number}", "attempt": number, "score": number / 7}
        for number in range(SPANS)
    ]
    with exporting(SPANS, spans_with(attributes), bursts=5) as sides:
        path = "all CPU for a span, from creation to a receiver in another process"
        compare(path, *sides, floor=9, against=SDK, operations=5 * SPANS, rounds=11)


def test_exported_span_of_prose(compare):
    attributes = [{"question": prose(number, 3000), "answer": prose(-number, 1000)} for number in range(1000)]
    with exporting(1000, spans_with(attributes)) as sides:
        compare("the same, with 4 kB of prose", *sides, floor=1, against=SDK, operations=1000, rounds=11)
