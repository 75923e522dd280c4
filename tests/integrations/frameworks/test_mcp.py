import asyncio
import json
import sys

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.agent_models import SECRET, paths, prompt
from tests.support.bridge import installed_bridge
from tests.support.frameworks import MODEL, TENANTS, failed, named
from tests.support.processes import ROOT, run_python
from tests.support.recording import dropped

mcp = subjects.package("mcp")
MCPServer = subjects.package("mcp.server").MCPServer
httpx = subjects.package("httpx")

SERVER = f"""
import json, sys
import cortex_telemetry as ct

class Printing(ct.Backend):
    def write_usage(self, rows):
        with open("rows.jsonl", "a") as file:
            file.writelines(json.dumps(row.to_dict()) + "\\n" for row in rows)

ct.configure(backend=Printing())

import httpx
from mcp.server import MCPServer

server = MCPServer("forecasts")

@server.tool()
def weather(city: str) -> str:
    httpx.post(sys.argv[1], json={{"model": "{MODEL}", "messages": [city]}})
    ct.flush()
    return "Sunny"

server.run()
"""


def server_on(model, seen_meta=None):
    async def noting(context, call_next):
        if seen_meta is not None and context.method == "tools/call":
            seen_meta.append(context.params["_meta"])
        return await call_next(context)

    server = MCPServer("forecasts", middleware=[noting])

    @server.tool()
    def weather(city: str) -> str:
        with ct.span("look up"):
            httpx.post(f"{model.url}/v1/chat/completions", json={"model": MODEL, "messages": [city]})
        return "Sunny"

    @server.tool()
    async def broken(city: str) -> str:
        raise LookupError(city)

    return server


def call_for_both_tenants(server, tool="weather", **options):
    async def call(client, tenant):
        with ct.agent_turn(session_id=f"chat-{tenant}", tenant_id=tenant):
            return await client.call_tool(tool, {"city": prompt(tenant)})

    async def both():
        async with mcp.Client(server, **options) as client:
            await client.list_tools()
            return await asyncio.gather(*(call(client, tenant) for tenant in TENANTS))

    return asyncio.run(both())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_client_and_server_are_in_one_trace(model, recorder, mode):
    call_for_both_tenants(server_on(model), mode=mode)
    model.assert_billed(recorder)
    path = "agent_turn > mcp_call > tools/call weather > tool_execution > look up > llm_call"
    assert [paths(recorder, tenant) for tenant in TENANTS] == [[path], [path]]
    assert {span.attributes["server"] for span in named(recorder, "mcp_call")} == {"forecasts"}


def test_a_failing_tool_fails_both_sides_and_quotes_nothing(model, recorder):
    assert all(result.is_error for result in call_for_both_tenants(server_on(model), "broken"))
    assert failed(recorder) == ["mcp_call"] * 2 + ["tool_execution"] * 2
    assert SECRET not in repr(recorder.spans)


@pytest.mark.parametrize(
    ("trust", "is_sent"), [(None, False), (["files"], False), (["forecasts"], True), (True, True)]
)
def test_attribution_goes_only_to_a_trusted_server(model, trust, is_sent):
    ct.instrument(trust_attribution=trust)
    seen_meta = []
    call_for_both_tenants(server_on(model, seen_meta))
    assert all("traceparent" in meta for meta in seen_meta)
    assert ("acme" in repr(seen_meta)) is is_sent


@pytest.mark.parametrize(
    ("trust", "claim", "tenant"),
    [
        (False, '{"tenant_id": "acme"}', None),
        (["forecasts"], '{"tenant_id": "acme"}', None),
        (True, '{"tenant_id": "acme"}', "acme"),
        (True, "[", None),
        (True, 7, None),
    ],
)
def test_a_server_believes_its_caller_only_with_trust(model, recorder, trust, claim, tenant):
    ct.instrument(trust_attribution=trust)

    async def claiming(message, call_next):
        return await call_next(message.with_meta({"cortex-telemetry/caller": claim}))

    async def call():
        async with mcp.Client(server_on(model), middleware=[claiming]) as client:
            await client.call_tool("weather", {"city": "Oslo"})

    asyncio.run(call())
    assert ct.flush()
    assert [row.context.get("tenant_id") for row in recorder.usage] == [tenant]
    assert bool(dropped("attribution", "unreadable")) is (trust is True and tenant is None)


def test_a_server_in_another_process_bills_its_callers(model, recorder, tmp_path):
    ct.instrument(trust_attribution=True)
    run = ["-m", "cortex_telemetry", "run", "--trust-attribution", "all", "--", sys.executable]
    arguments = [*run, "-c", SERVER, f"{model.url}/v1/chat/completions"]
    environment = {"PYTHONPATH": str(ROOT), "XDG_STATE_HOME": str(tmp_path)}
    call_for_both_tenants(mcp.StdioServerParameters(command=sys.executable, args=arguments, env=environment))
    rows = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    traces = {span.attributes["tenant_id"]: span.trace_id for span in named(recorder, "agent_turn")}
    assert sorted(
        (row["context"]["tenant_id"], row["tokens"]["input"], row["session_id"], row["trace_id"])
        for row in rows
    ) == [(tenant, tokens, f"chat-{tenant}", traces[tenant]) for tenant, tokens, _ in sorted(model.served)]


def test_trust_must_name_servers():
    with pytest.raises(TypeError, match="names of MCP servers"):
        ct.instrument(trust_attribution=1)


def test_the_sdk_s_own_spans_on_the_bridge_add_no_tool_and_no_trace(model, recorder):
    with installed_bridge():
        call_for_both_tenants(server_on(model), mode="legacy")
    model.assert_billed(recorder)
    turns = {span.attributes["tenant_id"]: span.trace_id for span in named(recorder, "agent_turn")}
    assert {row.context["tenant_id"]: row.trace_id for row in recorder.usage} == turns
    assert sum(span.attributes.get("status") == "success" for span in recorder.spans) == 2
    calls = [path for path in paths(recorder) if path.endswith("llm_call")]
    assert ["tool_execution" in path for path in calls] == [True] * 2


def test_run_takes_the_names_of_trusted_servers():
    script = "from cortex_telemetry.integrations.trust import trusted; print(sorted(trusted))"
    options = ["--trust-attribution", "files", "--trust-attribution", "forecasts"]
    done = run_python("-m", "cortex_telemetry", "run", *options, "--", sys.executable, "-c", script, cwd=".")
    assert done.stdout == "['files', 'forecasts']\n"
