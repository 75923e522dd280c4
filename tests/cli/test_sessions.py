import cortex_telemetry as ct
from tests.support.stores import HOSTILE_NAMES, call, command, command_json, price_file, span, store


def test_a_captured_session_reads_as_a_chat_with_each_message_once(capsys):
    ct.configure(capture_content=True)
    history = [{"role": "system", "content": "Be brief."}]

    def ask(reply):
        with ct.llm_call("openai", "gpt-4o", prompt=list(history)) as asked:
            asked.record_usage(input=1000, output=0)
            asked.set("completion", [reply])
        history.append(reply)

    look_up = {
        "id": "c1",
        "type": "function",
        "function": {"name": "weather", "arguments": '{"city":"Oslo"}'},
    }
    with ct.agent_turn(42):
        history.append({"role": "user", "content": "Rain?"})
        ask({"role": "assistant", "tool_calls": [look_up]})
        history.append({"role": "tool", "tool_call_id": "c1", "content": "wet"})
        ask({"role": "assistant", "content": "Yes.\nBring a coat."})
    with ct.agent_turn(42):
        history.append({"role": "user", "content": "Rain?"})
        ask({"role": "assistant", "content": "Still."})
        ct.record_score("helpful", 0.2, comment="curt")
    assert ct.flush()

    lines = command(capsys, "trace", "--session-id", "42").splitlines()
    assert lines[:2] == ["session 42", "2 turns  3 model calls  $0.007500"]
    assert [" ".join(line.split()) for line in lines if line.startswith("  ")] == [
        *("system Be brief.", "user Rain?", 'assistant calls weather({"city":"Oslo"})', "tool wet"),
        *("assistant Yes.", "Bring a coat.", "user Rain?", "assistant Still.", "score helpful=0.2 curt"),
    ]
    [listed] = command_json(capsys, "sessions")["sessions"]
    assert [listed[key] for key in ("session_id", "turns", "cost_usd", "scores")] == [
        "42",
        2,
        "0.0075",
        {"helpful": 0.2},
    ]


def test_turns_count_alike_in_one_trace_or_many_and_a_delegated_one_is_part_of_its_caller(capsys):
    def turn(number, parent, session, start):
        return span(
            number, parent, name="agent_turn", ms=(start, start + 1), attributes={"session_id": session}
        )

    socket = span(1, name="socket", ms=(0, 99), attributes={"session_id": "a"})
    spans = [
        socket,
        turn(2, 1, "a", 1),
        span(3, 2),
        turn(4, 3, "a", 2),
        turn(5, 1, "a", 5),
        turn(6, 1, "b", 9),
    ]
    store(spans, [call(on=4, session_id="a"), call(trace=9, session_id="a")])
    first = command_json(capsys, "sessions", "-n", 1, "--prices", price_file())
    second = command_json(capsys, "sessions", "--after", first["next"])
    assert [(each["session_id"], each["turns"]) for each in first["sessions"] + second["sessions"]] == [
        ("a", 2),
        ("b", 1),
    ]
    shown = command_json(capsys, "trace", "--session-id", "a", "--prices", price_file())
    assert (shown["cost_usd"], [each["cost_usd"] for each in shown["turns"]]) == ("0.02", ["0.01", "0"])
    assert "includes 1 of the session's calls" in shown["notes"][0]


def test_users_text_stays_text_and_an_unknown_session_fails(capsys):
    store([span(1, attributes={"session_id": HOSTILE_NAMES[1], "prompt": HOSTILE_NAMES[1]})])
    for arguments in ["sessions"], ["trace", "--session-id", HOSTILE_NAMES[1]]:
        assert "\x1b" not in command(capsys, *arguments)
    assert "List them with: sessions" in command(capsys, "trace", "--session-id", "x", code=1)
    assert "Leave out" in command(capsys, "trace", "last", "--session-id", "x", code=2)
