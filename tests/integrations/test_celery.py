import signal
import subprocess
import sys
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.context import stacks
from cortex_telemetry.testing.exposition import parse_metrics
from tests.support import subjects
from tests.support.processes import free_port, http_get, run_script, running, wait_for, write_script
from tests.support.recording import dropped

celery = subjects.package("celery")

TASKS = """
    import os
    from celery import Celery, signals
    import cortex_telemetry as ct

    app = Celery("tasks", broker=os.environ["BROKER"])
    ct.configure()
    ct.instrument_celery()

    @signals.worker_init.connect
    def serve_metrics(**_):
        ct.start_http_server(int(os.environ["METRICS_PORT"]), addr="127.0.0.1")

    @app.task
    def summarise(number):
        ct.current_span().update({"number": number, "pid": os.getpid()})
        with ct.llm_call(provider="openai", model="gpt-4o") as call:
            call.record_usage(input=1000, output=100)
"""
CALLER = """
    from tasks import ct, summarise

    for number in range(200):
        tenant = "north" if number % 4 else "south"
        with ct.usage_context(tenant_id=tenant), ct.span("caller", {"number": number}):
            summarise.delay(number)
"""
NUMBERED_PAIRS = """
    SELECT attribute(task.attributes, 'number'), attribute(caller.attributes, 'number'),
           attribute(task.attributes, 'pid')
    FROM spans task
    LEFT JOIN spans caller ON caller.trace_id = task.trace_id AND caller.span_id = task.parent_id
    WHERE task.name = 'run tasks.summarise'
"""


def test_recycled_prefork_children_lose_no_span_bill_or_count(tmp_path):
    redis_port, metrics_port = free_port(), free_port()
    redis = [subjects.program("redis-server"), "--bind", "127.0.0.1", "--port", redis_port, "--save", ""]
    env = {"BROKER": f"redis://127.0.0.1:{redis_port}", "METRICS_PORT": metrics_port}
    options = "--concurrency 2 --max-tasks-per-child 20 --prefetch-multiplier 100 --without-mingle"
    worker = [sys.executable, "-m", "celery", "--app", "tasks", "worker", *options.split()]

    def succeeded():
        families = parse_metrics(http_get(f"http://127.0.0.1:{metrics_port}/metrics"))
        return families.value("celery_tasks_total", task="tasks.summarise", status="success")

    write_script(tmp_path, TASKS, "tasks.py")
    with running(redis, cwd=tmp_path, port=redis_port, stdout=subprocess.DEVNULL):
        run_script(CALLER, cwd=tmp_path, env=env)
        with running(worker, cwd=tmp_path, port=metrics_port, env=env) as process:
            wait_for(lambda: succeeded() == 200, 120)
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0

    lens = ct.Lens(tmp_path / "lens.db")
    rows = lens.sql(NUMBERED_PAIRS)
    assert sorted((int(task), int(caller)) for task, caller, _ in rows) == [(n, n) for n in range(200)]
    assert len({pid for *_, pid in rows}) >= 10
    bill = {row.key: (row.spend.calls, row.spend.cost_usd) for row in lens.cost(by=["tenant_id"]).rows}
    assert bill == {("north",): (150, Decimal("0.525")), ("south",): (50, Decimal("0.175"))}


@pytest.fixture
def app():
    ct.instrument_celery()
    ct.instrument_celery()
    yield celery.Celery("eager", broker="memory://", set_as_current=False)
    assert stacks.capture() == (None, None, None)


def test_an_eager_task_runs_inside_its_caller(app, recorder):
    @app.task(name="label", shared=False)
    def label():
        ct.set_usage_context(feature="late")

    with ct.usage_context(tenant_id="acme"), ct.span("caller"):
        label.apply()
    ct.flush()
    task, caller = recorder.one("run label"), recorder.one("caller")
    assert (task.kind, task.parent_id) == ("consumer", caller.span_id)
    assert (task.attributes["tenant_id"], task.attributes["feature"]) == ("acme", "late")
    assert "feature" not in caller.attributes


def test_a_task_inherits_no_tenant_from_the_last_one_on_its_thread(app, recorder):
    @app.task(name="serve", shared=False)
    def serve(tenant):
        ct.set_usage_context(tenant_id=tenant)

    serve.apply(["acme"])
    serve.apply([None])
    ct.flush()
    assert [span.attributes.get("tenant_id") for span in recorder.spans] == ["acme", None]


@pytest.mark.parametrize("throw", [False, True])
def test_a_retry_is_no_error_and_a_failure_is(app, recorder, throw):
    @app.task(name=f"flaky{throw}", bind=True, shared=False)
    def flaky(self, prompt):
        if not (throw or self.request.retries):
            raise self.retry()
        raise KeyError("gone")

    with pytest.raises(KeyError):
        flaky.apply(["violet-otter"], throw=throw).get()
    ct.flush()
    outcomes = [
        (span.attributes["celery.state"], span.attributes.get("error.type")) for span in recorder.spans
    ]
    assert outcomes == [("retry", None), ("failure", "KeyError")][throw:]
    assert ct.REGISTRY.get_sample_value("celery_tasks_total", {"task": flaky.name, "status": "failure"}) == 1
    assert "violet-otter" not in repr(recorder.spans)


@pytest.mark.parametrize("header", ["{", "[1]", '{"tenant": 1}', 7])
def test_a_damaged_header_is_counted_and_the_task_still_runs(app, recorder, header):
    @app.task(name="plain", shared=False)
    def task():
        return "done"

    assert task.apply(headers={"cortex_attribution": header}).get() == "done"
    ct.flush()
    assert (len(recorder.spans), dropped("attribution")) == (1, 1)
