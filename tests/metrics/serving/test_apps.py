import asyncio
import gzip
import threading
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest

import cortex_telemetry as ct
from cortex_telemetry.metrics.multiprocess import membership
from cortex_telemetry.testing.exposition import parse_metrics
from tests.support.metrics import OPENMETRICS, Collector, failures


@pytest.fixture(autouse=True)
def no_app_outlives_its_test():
    """One that did would make a group of this process at the next fork."""
    yield
    membership._servers.clear()


def ask_wsgi(source, method="GET", query="", headers=None, **options):
    environ = {"REQUEST_METHOD": method, "QUERY_STRING": query, "SCRIPT_NAME": "", "PATH_INFO": "/metrics"}
    environ.update(
        {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in (headers or {}).items()}
    )
    setup_testing_defaults(environ)
    started = []
    body = validator(ct.make_wsgi_app(source, **options))(environ, lambda *reply: started.extend(reply))
    content = b"".join(body)
    body.close()
    return int(started[0][:3]), {name.lower(): value for name, value in started[1]}, content


async def call_asgi(app, method="GET", query="", headers=None):
    sent = []

    async def send(message):
        sent.append(message)

    encoded = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
    await app(
        {"type": "http", "method": method, "query_string": query.encode(), "headers": encoded}, None, send
    )
    return (
        sent[0]["status"],
        {name.decode(): value.decode() for name, value in sent[0]["headers"]},
        sent[1]["body"],
    )


def ask_asgi(source, method="GET", query="", headers=None, **options):
    return asyncio.run(call_asgi(ct.make_asgi_app(source, **options), method, query, headers))


@pytest.fixture(params=[ask_wsgi, ask_asgi])
def ask(request):
    return request.param


def test_accept_picks_the_format_and_only_openmetrics_has_exemplars(registry, ask):
    """The exemplar is on the bucket for 1 only."""
    ct.Histogram("h", "", buckets=[0.1, 1], registry=registry).observe(0.3, {"trace_id": "abc"})
    for accept, expected in {
        OPENMETRICS: [None, ({"trace_id": "abc"}, 0.3), None],
        "text/plain": [None] * 3,
    }.items():
        _, headers, body = ask(registry, headers={"accept": accept})
        buckets = parse_metrics(body, headers["content-type"]).samples("h_bucket")
        assert [sample.exemplar and sample.exemplar[:2] for sample in buckets] == expected


def test_gzip_unless_it_is_turned_off(registry, ask):
    ct.Counter("c", "", registry=registry)
    _, headers, body = ask(registry, headers={"accept-encoding": "gzip"})
    assert (headers["content-encoding"], int(headers["content-length"])) == ("gzip", len(body))
    plain = ask(registry, headers={"accept-encoding": "gzip"}, disable_compression=True)[2]
    assert gzip.decompress(body) == plain == ct.generate_latest(registry)


def test_names_filter_the_samples(registry, ask):
    (
        ct.Counter("a", "", registry=registry),
        ct.Summary("b", "", registry=registry),
        ct.Gauge("c", "", registry=registry),
    )
    seen = parse_metrics(ask(registry, query="name[]=a_total&name%5B%5D=b_sum")[2])
    assert [sample.name for family in seen for sample in family.samples] == ["a_total", "b_sum"]


def test_other_methods(registry, ask):
    ct.Counter("c", "", registry=registry)
    status, headers, body = ask(registry, "HEAD")
    assert (status, int(headers["content-length"]), body) == (200, len(ct.generate_latest(registry)), b"")
    assert [ask(registry, method)[0] for method in ("OPTIONS", "POST")] == [200, 405]


def test_a_lone_collector_that_fails_gives_500(ask):
    assert ask(Collector(lambda: 1 / 0))[0] == 500
    assert failures("collector", "scrape") == 1


def test_a_slow_collector_does_not_hold_up_the_event_loop(registry):
    loop_ran = threading.Event()
    ct.Gauge("waited", "", registry=registry).set_function(lambda: loop_ran.wait(10))

    async def main():
        asyncio.get_running_loop().call_later(0.01, loop_ran.set)
        return await call_asgi(ct.make_asgi_app(registry))

    assert parse_metrics(asyncio.run(main())[2]).value("waited") == 1


def test_the_asgi_app_answers_lifespan(registry):
    events, sent = ["lifespan.startup", "lifespan.shutdown"], []

    async def receive():
        return {"type": events[len(sent)]}

    async def send(message):
        sent.append(message["type"])

    asyncio.run(ct.make_asgi_app(registry)({"type": "lifespan"}, receive, send))
    assert sent == [f"{event}.complete" for event in events]
