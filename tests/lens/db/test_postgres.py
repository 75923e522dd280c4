"""The shared ledger, on a real PostgreSQL server. The oracle is the same calls in a lens.db."""

import contextlib
import os
import random
import subprocess
import sys
from decimal import Decimal

import pytest

import cortex_telemetry as ct
from cortex_telemetry.config.settings import Settings
from cortex_telemetry.lens.db.postgres_backend import PostgresBackend
from cortex_telemetry.lens.errors import QueryError, StoreError
from cortex_telemetry.lens.web.api import ENDPOINTS
from tests.support import postgres, subjects
from tests.support.processes import run_script, running, write_script
from tests.support.stores import (
    TIERS,
    call,
    command,
    command_json,
    price_file,
    random_call,
    require_zone,
    store,
)


@pytest.fixture(scope="module")
def server():
    with postgres.server() as running_server:
        yield running_server


@pytest.fixture
def address(server):
    return server.new_database()


def write(address, calls, **settings):
    with contextlib.closing(PostgresBackend(Settings(ledger=address, **settings))) as writer:
        writer.write_usage(calls)


def test_every_report_equals_that_of_the_store_that_was_loaded(address, capsys):
    require_zone("Europe/Paris")
    choices = random.Random(3)
    calls = [random_call(choices) for _ in range(600)]
    store(calls=calls, prices=price_file(*TIERS), service_name="shop", drops={("usage", "queue_full"): 2})
    for sent, known in (600, 0), (0, 600):
        tally = command_json(capsys, "export", "--to", address)["usage"]
        assert (tally["sent"], tally["sent_before"]) == (sent, known)
    for options in (
        ["--by", "tenant_id,model"],
        ["--by", "week,plan,service.name", "--tz", "Europe/Paris"],
        ["--by", "hour", "--since", "2026-03-01", "--where", "seats>9", "--where", "plan!=free"],
        ["--by", "seats", "--where", "tenant_id<b"],
        ["--calls", "--tenant-id", "a"],
        [
            "--by",
            "model",
            "--where",
            "model<gemini-10",
            "--where",
            "tokens_in>900",
            "--where",
            "host.name!=x",
        ],
    ):
        local = command_json(capsys, "cost", *options)
        assert local == command_json(capsys, "cost", *options, "--db", address)
        assert local.get("rows") or local["calls"]
    assert ct.Lens(address).cost().total == ct.Lens().cost().total


def test_a_repeat_counts_once_and_a_result_completes_its_pending_call(address):
    pending = call(tokens=None, incomplete="pending", context={"tenant_id": "north"})
    result, other = call(event_id=pending.event_id), call()
    for batch in [pending, other, other], [result, other], [pending]:
        write(address, batch, prices=price_file())
    rows = ct.Lens(address).cost("tenant_id").rows
    assert [(key, spend.describe_cost()) for key, spend in rows] == [
        ((None,), "$0.010000"),
        (("north",), "$0.010000"),
    ]


def test_text_that_postgresql_cannot_hold_loses_no_call_and_text_stays_text(address):
    names = ["a\0b", "100% ?'; DROP TABLE usage; --", "tab\there\\u0000", os.urandom(20_000).hex()]
    write(address, [call(context={"tenant_id": name, "attributes": {"plan": name}}) for name in names])
    lens = ct.Lens(address)
    assert [lens.cost("plan", where={"tenant_id": name}).total.calls for name in names] == [1, 1, 1, 1]
    assert lens.cost("plan", where={"plan": names[1]}).rows[0].key == (names[1],)


def test_prune_deletes_or_anonymizes_calls(address, capsys):
    write(address, [call(context={"tenant_id": "north", "user_id": user}) for user in "abc"])
    assert "--usage" in command(capsys, "prune", "--db", address, "--user-id", "a", code=2)
    for user, option in ("a", "--usage"), ("b", "--anonymize"):
        pruned = command_json(capsys, "prune", "--db", address, "--user-id", user, option, "--vacuum")
        assert pruned["calls"] == 1
    assert {key for key, _ in ct.Lens(address).cost("tenant_id,user_id").rows} == {
        ("north", None),
        ("north", "c"),
    }
    with pytest.raises(QueryError, match="no scores"):
        ct.Lens(address).cost("score.helpful")


def test_spent_has_the_calls_just_made_and_those_of_other_machines(address):
    ct.configure(ledger=address, prices=price_file())
    assert ct.spent(tenant_id="north") == 0
    for number in (1, 2, 3):
        write(address, [call(context={"tenant_id": "north"})], prices=price_file())
        with ct.usage_context(tenant_id="north"), ct.llm_call("acme", "acme-1") as recorded:
            recorded.record_usage(input=500_000, output=0)
        assert ct.spent(tenant_id="north") == number * Decimal("1.01")
        assert number == 1 or ct.flush(60)
    assert ct.spent(tenant_id="north") == ct.Lens(address).cost().total.cost_usd == Decimal("3.03")


def test_spent_outlasts_a_restart_of_the_server(server, address):
    ct.configure(ledger=address, prices=price_file())
    write(address, [call()], prices=price_file())
    assert ct.spent() == Decimal("0.01")
    server.stop()
    server.start()
    assert ct.spent() == Decimal("0.01")


def test_spent_has_the_calls_that_another_process_has_yet_to_send(address, tmp_path):
    ct.configure(ledger=address, prices=price_file())
    assert ct.spent() == 0
    source = f"""
        import os, cortex_telemetry as ct
        ct.configure(ledger={address!r}, prices="prices.json", batch_delay=60)
        with ct.llm_call("acme", "acme-1") as call:
            call.record_usage(input=5000, output=0)
        os._exit(0)
    """
    run_script(source, cwd=tmp_path)
    assert ct.spent() == Decimal("0.01")


def test_the_password_is_in_no_message(server, address, capsys, caplog):
    secret = "wrong-horse-9902"
    wrong = [server.address("postgres", password) for password in (secret, f"{secret}%zz")]
    wrong.append(f"postgresql://billing@127.0.0.1:{server.port}/absent?password={secret}")
    wrong.append(wrong[0].replace("postgresql:", "postgresql+psycopg:"))
    shown = [command(capsys, "cost", "--db", each, code=1) for each in (*wrong, address)]
    assert "authentication failed" in shown[0] and "%25" in shown[1] and "no ledger" in shown[-1]
    ct.configure(ledger=wrong[0], spool_dir=False)
    with ct.llm_call("acme", "acme-1") as recorded:
        recorded.record_usage(input=1, output=1)
    with pytest.raises(StoreError) as caught:
        ct.spent()
    assert not ct.shutdown(0.5)
    everything = repr([shown, caught.value, caplog.text, ct.Lens(address)])
    assert secret not in everything and postgres.PASSWORD not in everything


MACHINE = """
import os, sys
import cortex_telemetry as ct
ct.configure(ledger=sys.argv[1], prices=sys.argv[2], batch_delay=0.01)
for round, _ in enumerate(sys.stdin):
    for number in range(100):
        with ct.usage_context(tenant_id=f"t{number % 7}"), ct.llm_call("acme", "acme-1") as call:
            call.record_usage(input=1000 * round + number, output=os.getpid())
    print(flush=True)
sys.exit(not ct.flush(60))
"""


def test_four_machines_and_two_restarts_give_the_bill_of_their_stores(server, address, tmp_path, capsys):
    script, prices = write_script(tmp_path, MACHINE), tmp_path / price_file()
    folders = [tmp_path / name for name in "abcd"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        machines = []
        for folder in folders:
            folder.mkdir()
            machines.append(
                stack.enter_context(running([sys.executable, script, address, prices], cwd=folder, **pipes))
            )
        for step in (int, lambda: server.stop("immediate"), server.start, server.stop, server.start):
            for machine in machines:
                print(file=machine.stdin, flush=True)
            step()
            assert all(machine.stdout.readline() for machine in machines)
        for machine in machines:
            machine.stdin.close()
        assert [machine.wait(120) for machine in machines] == [0] * 4
    merged = [option for folder in folders for option in ("--db", folder / "lens.db")]
    shared = command_json(capsys, "cost", "--by", "tenant_id", "--db", address)
    assert shared == command_json(capsys, "cost", "--by", "tenant_id", *merged)
    assert sum(row["calls"] for row in shared["rows"]) == 2000


def test_a_forked_child_leaves_its_parents_connection_alone(address, tmp_path):
    source = """
        import os, sys, warnings
        import cortex_telemetry as ct
        warnings.simplefilter("ignore", DeprecationWarning)
        def work():
            with ct.llm_call("openai", "gpt-4o") as call:
                call.record_usage(input=1000, output=0)
            assert ct.flush(60) and ct.spent()
        ct.configure(ledger=sys.argv[1])
        work()
        if os.fork() == 0:
            sys.exit(work())
        assert os.wait()[1] == 0
        work()
    """
    assert run_script(source, address, cwd=tmp_path).stderr == ""
    assert ct.Lens(address).cost().total.calls == 3


def test_the_browsers_cost_view_reads_the_shared_ledger_without_its_password(address):
    write(address, [call(context={"tenant_id": "north"})], prices=price_file())
    lens, query = ct.Lens(address), {"by": "tenant_id,week"}
    answers = {name: ENDPOINTS[name](lens, query) for name in ("store", "cost", "cost.csv")}
    assert [(row["keys"], row["cost_usd"]) for row in answers["cost"]["rows"]] == [
        (("north", "2026-02-09"), "0.01")
    ]
    assert postgres.PASSWORD not in repr(answers)
    assert next(lens.calls()).spend.calls == 1


def test_a_database_that_cannot_hold_every_name_is_refused_before_its_first_call(server):
    with subjects.package("psycopg").connect(server.address("postgres"), autocommit=True) as connection:
        connection.execute("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with pytest.raises(ct.RetryLater, match=r"has the encoding LATIN1.*UTF8"):
        write(server.address("latin"), [random_call(random.Random(0))])
