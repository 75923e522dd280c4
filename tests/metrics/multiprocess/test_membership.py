"""Groups of real processes."""

import os
import signal
import stat

import pytest

from tests.support.metrics import scrape_port
from tests.support.processes import free_port, run_script, wait_for

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="groups need POSIX")

JOIN = "ct.configure(backend='none', multiprocess_dir='group'); jobs = ct.Counter('jobs', '')\n"
FORK = """
def fork(source):
    pid = os.fork()
    if not pid:
        exec(source)
        ct.flush()
        os._exit(0)
    os.waitpid(pid, 0)
"""


def snapshots(tmp_path):
    return sorted((tmp_path / "group").glob("*.snapshot"))


def test_any_member_shows_the_whole_group(console):
    declare = """
size = ct.Histogram('size', '', ['kind'], buckets=[1]); wait = ct.Summary('wait', '')
depth = ct.Gauge('depth', ''); state = ct.Enum('state', '', states=['a', 'b'])
ct.Info('build', '').info({'version': '1'})
from cortex_telemetry import health
from cortex_telemetry.metrics import builtin
"""
    first = console(declare + JOIN)
    second = console(
        declare + "jobs = ct.Counter('jobs', ''); app = ct.make_wsgi_app()", PROMETHEUS_MULTIPROC_DIR="group"
    )
    first.run(
        "jobs.inc(); size.labels('a').observe(2, {'id': '1'}); wait.observe(1); depth.set_function(lambda: 5)"
    )
    first.run("builtin.qm_accuracy.labels('s').set(0.9); health.drop('span', 'test'); ct.generate_latest()")
    second.run("jobs.inc(2); size.labels('a').observe(1); wait.observe(2); depth.set(7); state.state('b')")
    second.run(
        "builtin.qm_accuracy.labels('s').set(0.4); health.drop('span', 'test'); ct.Counter('only', '').inc()"
    )
    pids = [str(each.process.pid) for each in (first, second)]
    for seen in (second.scrape(), first.scrape()):
        assert [seen.value(name) for name in ("jobs_total", "only_total", "wait_sum")] == [3, 1, 3]
        buckets = seen.samples("size_bucket")
        assert [(each.value, each.exemplar and each.exemplar.labels) for each in buckets] == [
            (1, None),
            (2, {"id": "1"}),
        ]
        assert [(seen.value("depth", pid=pid), seen.value("state", state="b", pid=pid)) for pid in pids] == [
            (5, 0),
            (7, 1),
        ]
        assert (seen.value("build_info", version="1"), seen.value("qm_accuracy", signal="s")) == (1, 0.4)
        assert seen.value("cortex_telemetry_dropped_total", kind="span", reason="test") == 2
    local = "{t.shape.name: t.rows[0] for t in ct.metrics.registry.read_local(ct.REGISTRY) if t.rows}"
    own = [each.value(local) for each in (first, second)]
    assert [each["jobs"] for each in own] == [1, 2]
    assert seen.value("memory_mb") == pytest.approx(sum(each["memory_mb"] for each in own), rel=0.25)
    assert seen.value("uptime_seconds") <= own[0]["uptime_seconds"]


def test_gauges_merge_by_their_mode(console):
    modes = [live + mode for live in ("", "live") for mode in ("sum", "min", "max", "mostrecent")]
    declare = JOIN + f"gauges = [ct.Gauge(mode, '', multiprocess_mode=mode) for mode in {modes}]\n"
    members = [console(declare) for _ in range(3)]
    for member, value in zip(members, (4, 2, 9)):
        member.run(f"[gauge.set({value}) for gauge in gauges]; ct.flush()")
    assert [members[0].scrape().value(mode) for mode in modes] == [15, 2, 9, 9] * 2
    members[2].exit()
    for _ in ("from its own file", "from the archive"):
        seen = members[0].scrape()
        assert [seen.value(mode) for mode in modes] == [15, 2, 9, 9, 6, 2, 4, 2]


def test_dead_workers_do_not_pile_up(console, tmp_path):
    """500 workers add 2 each. The total never falls, and two files remain."""
    master = console(JOIN + FORK + "jobs.inc(5)")
    # Forks are slow, so only the main interpreter's run has all 500.
    workers = 4 if os.environ.get("WITHOUT_SUBJECTS") else 50
    for round in range(1, 11):
        master.run(f"for _ in range({workers}): fork('jobs.inc(2)')")
        assert len(snapshots(tmp_path)) <= 3
        assert master.scrape().value("jobs_total") == 5 + 2 * workers * round
    assert len(snapshots(tmp_path)) == 2
    assert sum(path.stat().st_size for path in snapshots(tmp_path)) < 10_000


def test_totals_never_fall_while_workers_come_and_go(console):
    """Two members scrape and compact at once. Tenths do not add up exactly in floats."""
    watch = """
import threading
totals, done = [], []
def watch():
    while not done:
        totals.append(ct.REGISTRY.get_sample_value('jobs_total'))
thread = threading.Thread(target=watch); thread.start()
"""
    watchers = [console(JOIN + f"jobs.inc({amount})" + watch) for amount in (0.7, 1e-3)]
    console(JOIN + FORK + "for number in range(25): fork(f'jobs.inc({number % 2 * number / 10})')")
    for watcher in watchers:
        watcher.run("done.append(1); thread.join()")
        totals = watcher.value("totals")
        assert totals == sorted(totals) and len(set(totals)) > 2
        assert watcher.scrape().value("jobs_total") == pytest.approx(14.4 + 0.701)


def test_damaged_files_are_reported_and_other_files_left_alone(console, tmp_path):
    """The scrape shows 10."""
    first, _ = console(JOIN + "jobs.inc(4)"), console(JOIN + "jobs.inc(6); ct.flush()")
    whole = snapshots(tmp_path)[-1].read_bytes()
    files = {
        "empty.snapshot": b"",
        "header.snapshot": whole[:12],
        "lines.snapshot": whole[:-6],
        "counter_1.db": b"peer",
    }
    for name, content in files.items():
        (tmp_path / "group" / name).write_bytes(content)
    for _ in range(2):
        seen = first.scrape()
        assert seen.value("jobs_total") == 10
        assert (
            seen.value("cortex_telemetry_failures_total", component="multiprocess", reason="damaged_snapshot")
            == 3
        )
    assert [name for name in files if (tmp_path / "group" / name).exists()] == ["counter_1.db"]


def test_a_file_that_outlives_its_archiving_is_not_counted_twice(console, tmp_path):
    reader = console(JOIN + FORK + "fork('jobs.inc(4)')")
    dead = snapshots(tmp_path)[1]
    content = dead.read_bytes()
    reader.scrape()
    assert not dead.exists()
    dead.write_bytes(content)
    assert reader.scrape().value("jobs_total") == 4


def test_a_worker_killed_while_it_publishes_leaves_no_draft(console, tmp_path):
    """Its last whole snapshot counts."""
    work = "jobs.inc(4); ct.flush(); os.replace = lambda *_: os.kill(os.getpid(), 9); jobs.inc()"
    reader = console(JOIN + FORK + f"fork({work!r})")
    assert list((tmp_path / "group").glob("*draft"))
    assert reader.scrape().value("jobs_total") == 4
    reader.exit()
    assert len(os.listdir(tmp_path / "group")) == 2


def test_the_same_pid_twice(console):
    """In turn and at once, as in two containers."""
    start = "os.getpid = lambda: 7\n" + JOIN + "depth = ct.Gauge('depth', '')\n"
    console(start + "jobs.inc(7); depth.set(3); ct.flush()").kill()
    heir = console(start + "jobs.inc(2)")
    seen = heir.scrape()
    assert (seen.value("jobs_total"), [each[1:3] for each in seen.samples("depth")]) == (
        9,
        [({"pid": "7"}, 0)],
    )
    console(start + "jobs.inc(); depth.set(5); ct.flush()")
    seen = heir.scrape()
    assert (seen.value("jobs_total"), seen.value("depth", pid="7"), seen.value("depth", pid="7-2")) == (
        10,
        0,
        5,
    )


def test_a_member_publishes_by_itself_and_at_exit_and_on_sigterm(console):
    reader, killed, ended, stopped = (console(JOIN) for _ in range(4))
    killed.run("jobs.inc()")
    ended.run("jobs.inc(10)"), ended.exit()
    stopped.run("jobs.inc(100)"), stopped.process.terminate()
    assert stopped.process.wait() == -signal.SIGTERM
    wait_for(lambda: reader.scrape().value("jobs_total") == 111, 10)
    killed.kill()
    assert reader.scrape().value("jobs_total") == 111


def test_a_removal_in_one_member_lowers_no_total(console):
    declare = (
        JOIN + "calls = ct.Counter('calls', '', ['a']); calls.labels('x').inc(5); jobs.inc(5); ct.flush()"
    )
    first, second = console(declare), console(declare)
    first.run("calls.clear(); jobs.reset(); jobs.inc(); ct.flush()")
    for member in (first, second):
        assert (member.scrape().value("calls_total", a="x"), member.scrape().value("jobs_total")) == (10, 11)
    second.run("calls.remove('x'); ct.flush()")
    assert not first.scrape().samples("calls_total")


def test_other_registries_are_merged_once_they_are_served(console):
    declare = """
registries = [ct.CollectorRegistry() for _ in range(3)]
for number, registry in enumerate(registries, 1):
    ct.Counter('calls', '', registry=registry).inc(number)
apps = [ct.make_asgi_app(registry) for registry in registries[:2]]
ct.flush()
"""
    member, _ = console(JOIN + declare), console(JOIN + declare)
    assert [member.scrape(f"registries[{index}]").value("calls_total") for index in range(3)] == [2, 4, 3]


def test_a_forked_child_keeps_its_parents_counts_until_it_joins_a_group(console):
    declare = "jobs, wait = ct.Counter('jobs', ''), ct.Summary('wait', '', unit=None)\n"
    parent = console(FORK + declare + "ct.configure(backend='none'); jobs.inc(5); wait.observe(1)")
    child = "jobs.inc(2); wait.observe(2); open('alone', 'wb').write(ct.generate_latest())\n" + JOIN
    parent.run(f"fork({child!r}); fork({child!r})")
    assert "\njobs_total 7.0\n" in parent.value("open('alone').read()")
    parent.run(JOIN)
    seen = parent.scrape()
    assert [seen.value(name) for name in ("jobs_total", "wait_count", "wait_sum")] == [9, 3, 5]


def test_a_daemon_that_starts_children_keeps_what_it_counted_before(console):
    program = console(FORK + "jobs = ct.Counter('jobs', ''); jobs.inc(3)\nif os.fork(): sys.exit()")
    program.run("app = ct.make_wsgi_app(); fork('jobs.inc()')")
    assert program.scrape().value("jobs_total") == 4


def test_a_scrape_through_generate_latest_alone_joins_the_group(console):
    members = [console("ct.Counter('jobs', '').inc()", PROMETHEUS_MULTIPROC_DIR="group") for _ in range(2)]
    assert [member.scrape().value("jobs_total") for member in members * 2] == [1, 2, 2, 2]


def test_leaving_and_coming_back_counts_nothing_twice(console):
    member, _ = console(JOIN + "jobs.inc()"), console(JOIN + "jobs.inc(10); ct.flush()")
    member.run("ct.configure(backend='none')")
    assert member.scrape().value("jobs_total") == 1
    member.run(JOIN)
    assert member.scrape().value("jobs_total") == 11


def test_an_unusable_folder_is_reported_and_the_process_still_shows_its_own(console, tmp_path):
    (tmp_path / "group").touch()
    seen = console(JOIN + "jobs.inc(3)").scrape()
    assert seen.value("jobs_total") == 3
    assert seen.value("cortex_telemetry_failures_total", component="multiprocess", reason="folder")


def test_another_member_takes_over_the_port(console):
    port = free_port()
    serve = JOIN + f"jobs.inc(); ct.start_http_server({port}, '127.0.0.1'); ct.flush()\n"
    first, _ = console(serve), console(serve)
    # Its child must not keep the port open.
    first.run("import time\nif not os.fork(): time.sleep(60); os._exit(0)")
    assert scrape_port(port).value("jobs_total") == 2
    first.kill()
    assert wait_for(lambda: scrape_port(port), 10).value("jobs_total") == 2


def test_two_programs_from_one_shell_are_never_merged(console):
    serve = FORK + "app = ct.make_wsgi_app(); jobs = ct.Counter('jobs', ''); fork('jobs.inc()')"
    programs = [console(serve, SERVER_SOFTWARE="gunicorn/23.0.0") for _ in range(2)]
    assert [program.scrape().value("jobs_total") for program in programs] == [1, 1]


POOL = """
    import multiprocessing, os, sys
    import cortex_telemetry as ct

    jobs = ct.Counter("jobs", "")
    size, busy, asked = ct.Gauge("size", ""), ct.Gauge("busy", ""), ct.Gauge("asked", "")
    size.set(5)
    asked.set_function(lambda: open(f"asked-{os.getpid()}", "w").close() or 1)

    def work(_):
        jobs.inc(), busy.set(1), ct.flush()

    if __name__ == "__main__":
        ct.configure(backend="none")
        app = sys.argv[2] == "serves" and ct.make_wsgi_app()
        jobs.inc()
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            pool.map(work, range(10))
            print(len(os.listdir("tmp")), ct.generate_latest().decode())
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_serving_program_shows_its_pools_counts_and_keeps_its_own_gauges(tmp_path, method):
    (tmp_path / "tmp").mkdir()
    lines = run_script(
        POOL, method, "serves", cwd=tmp_path, env={"TMPDIR": tmp_path / "tmp"}
    ).stdout.splitlines()
    assert {"jobs_total 11.0", "size 5.0", "asked 1.0", 'busy{pid=""} 0.0'} <= set(lines)
    assert sum(line.startswith("busy{") for line in lines) == 2
    assert len(list(tmp_path.glob("asked-*"))) == 1
    assert os.listdir(tmp_path / "tmp") == []


def test_a_pool_that_serves_nothing_is_no_group(tmp_path):
    (tmp_path / "tmp").mkdir()
    output = run_script(POOL, "spawn", "quiet", cwd=tmp_path, env={"TMPDIR": tmp_path / "tmp"}).stdout
    assert output.startswith("0 ") and {"jobs_total 1.0", "busy 0.0"} <= set(output.splitlines())


def test_a_child_with_a_port_of_its_own_is_scraped_alone(console):
    own, other = free_port(), free_port()
    parent = console(
        f"import time; jobs = ct.Counter('jobs', ''); jobs.inc(); ct.start_http_server({own}, '127.0.0.1')"
    )
    parent.run(f"if not os.fork(): jobs.inc(2); ct.start_http_server({other}, '127.0.0.1'); time.sleep(60)")
    assert [wait_for(lambda port=port: scrape_port(port)).value("jobs_total") for port in (other, own)] == [
        2,
        1,
    ]


def test_a_program_that_becomes_a_daemon_keeps_its_counts_and_gauge_functions(console):
    parent = console(
        "app = ct.make_wsgi_app(); ct.Counter('jobs', '').inc(3); ct.Gauge('g', '').set_function(lambda: 4)"
    )
    parent.run(
        "import time; first = os.getpid()\nif os.fork(): sys.exit()\n"
        "while os.getppid() == first: time.sleep(0.01)"
    )
    seen = parent.scrape()
    assert (seen.value("jobs_total"), [sample.value for sample in seen.samples("g")]) == (3, [4])


def test_the_private_folder_is_private_and_a_later_group_sweeps_it(console, tmp_path):
    serve = FORK + "app = ct.make_wsgi_app(); fork('pass')"
    living, killed = console(serve), console(serve)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "tmp").iterdir()] == [0o700] * 2
    killed.kill()
    console(serve).exit()
    assert [f"-{living.process.pid}-" in name for name in os.listdir(tmp_path / "tmp")] == [True]


def test_a_private_folder_that_others_can_write_to_is_not_used(console, tmp_path):
    program = console(
        FORK + "app = ct.make_wsgi_app(); jobs = ct.Counter('jobs', ''); jobs.inc(); fork('jobs.inc()')"
    )
    [folder] = (tmp_path / "tmp").iterdir()
    folder.chmod(0o777)
    seen = program.scrape()
    assert seen.value("jobs_total") == 1
    assert seen.value("cortex_telemetry_failures_total", component="multiprocess", reason="folder")


def test_running_a_program_makes_no_group(console, tmp_path):
    console("import subprocess; app = ct.make_wsgi_app(); subprocess.run(['true'], preexec_fn=int)")
    assert os.listdir(tmp_path / "tmp") == []


def test_the_variable_alone_joins_a_process_that_declares_a_metric(console, tmp_path):
    quiet, shown = (
        console("jobs = ct.Counter('jobs', '')", PROMETHEUS_MULTIPROC_DIR=tmp_path / "group") for _ in "ab"
    )
    quiet.run("jobs.inc(3)")
    quiet.exit()
    assert shown.scrape().value("jobs_total") == 3


def test_writing_text_joins_no_group(console, tmp_path):
    console("ct.generate_latest()", PROMETHEUS_MULTIPROC_DIR=tmp_path / "group").exit()
    assert not (tmp_path / "group").exists()


def test_a_child_that_is_forked_for_one_job_is_counted(console):
    program = console(JOIN)
    program.run(
        "for _ in range(3):\n  if not os.fork(): jobs.inc(); os._exit(7)\n  assert os.wait()[1] == 7 << 8"
    )
    assert program.scrape().value("jobs_total") == 3
