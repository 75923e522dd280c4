import math

from hypothesis import given
from hypothesis import strategies as st

from cortex_telemetry.metrics.model import Shape, Table
from cortex_telemetry.metrics.multiprocess import merging
from cortex_telemetry.metrics.multiprocess.snapshots import Encoder, Entry, Snapshot, decode
from tests.support.recording import dropped

COUNTER = Shape("c", "", "counter", ("a",), max_series=2)


def snapshot(shape=COUNTER, **values):
    return Snapshot([Entry(0, False, Table(shape, [(key,) for key in values], list(values.values())))], "1")


def archived(dead, live=()):
    return decode(b"".join(Encoder().encode(Snapshot(merging.archive(dead, list(live))))))


def totals(live, dead):
    [table] = merging.merge(live[0], live, dead, 0)
    return {key: row for (key,), row in zip(table.keys, table.rows)}


@given(st.lists(st.floats(1e-6, 1e6), min_size=2, max_size=12))
def test_archiving_never_changes_a_total_in_its_last_digit(amounts):
    live, archive = [snapshot(x=amount) for amount in amounts], Snapshot([])
    while len(live) > 1:
        archive = archived([archive, live.pop()])
        assert totals(live, [archive]) == {"x": math.fsum(amounts)}


def test_the_archive_keeps_to_max_series_without_lowering_a_live_series():
    live = [snapshot(e=1.0)]
    archive = archived([snapshot(a=1.0, b=2.0), snapshot(c=4.0, a=1.0), snapshot(d=8.0, e=16.0)], live)
    assert totals(live, [archive]) == {"a": 2, "b": 2, "e": 17, "__overflow__": 12}
    assert dropped("series", "limit") == 2


def test_a_member_that_declares_a_name_differently_is_left_out_and_counted():
    other = snapshot(Shape("c", "", "counter", ("b",)), x=5.0)
    assert totals([snapshot(x=1.0), other], []) == {"x": 1}
    assert dropped("metric", "conflict") == 1
