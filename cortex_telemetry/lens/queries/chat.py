"""Read the content that spans captured as a chat, by role."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...records import SpanRecord
from ...redaction.messages import as_chat
from ..db.rows import as_text

# By attribute, the role of content that names none.
_ASKED = {
    **dict.fromkeys(("system_prompt", "gen_ai.system_instructions"), "system"),
    **dict.fromkeys(("prompt", "messages", "gen_ai.input.messages"), "user"),
}
_ANSWERED = dict.fromkeys(("completion", "gen_ai.output.messages"), "assistant")
MESSAGE_KEYS = frozenset((*_ASKED, *_ANSWERED))
# An SDK's request may keep its instructions beside its messages.
_REQUEST_FIELDS = {"system": "system", "instructions": "system", "messages": "user", "input": "user"}


class Message(NamedTuple):
    role: str
    text: str
    tool_calls: tuple[tuple[str, str], ...] = ()  # each tool's name and arguments

    def to_dict(self) -> dict[str, Any]:
        calls = [{"name": name, "arguments": arguments} for name, arguments in self.tool_calls]
        return {"role": self.role, "text": self.text, "tool_calls": calls}


def of_span(attributes: Mapping[str, Any]) -> list[Message]:
    return _messages(attributes, {**_ASKED, **_ANSWERED})


def of_turn(spans: Iterable[SpanRecord], told: set[Message]) -> list[Message]:
    """The new messages of a turn, whose span comes first. ``told`` has the instructions shown before.

    Each prompt repeats the conversation, so only the messages after its last reply are new.
    """
    turn, *inside = spans
    said: list[Message] = []
    for record in sorted([turn, *inside], key=lambda each: each.end_ns):
        asked = _messages(record.attributes, _ASKED)
        last_reply = max((place for place, each in enumerate(asked) if each.role == "assistant"), default=-1)
        for place, message in enumerate(asked):
            if message.role == "system" and (place == 0 or place > last_reply) and message not in told:
                told.add(message)
                said.append(message)
            elif message.role != "system" and place > last_reply and message not in said:
                said.append(message)
        said += [each for each in _messages(record.attributes, _ANSWERED) if each not in said[-1:]]
    # The turn's own input and output are what its user saw, which a prompt may have wrapped.
    question = _messages(turn.attributes, {"input": "user"})
    answer = _messages(turn.attributes, {"output": "assistant", "response": "assistant"})
    return (
        [each for each in question if each not in said] + said + [each for each in answer if each not in said]
    )


def _messages(attributes: Mapping[str, Any], roles: Mapping[str, str]) -> list[Message]:
    found = []
    for key, role in roles.items():
        value = attributes.get(key)
        if type(value) is dict and value and value.keys() <= _REQUEST_FIELDS.keys():
            found += _messages(value, _REQUEST_FIELDS)
        elif value is not None:
            found += [_message(each["role"], each["parts"]) for each in as_chat(value, role)]
    return found


def _message(role: str, parts: list[dict[str, Any]]) -> Message:
    texts, calls = [], []
    for part in parts:
        kind = part.get("type")
        if kind == "tool_call":
            calls.append((as_text(part.get("name")) or "", as_text(part.get("arguments")) or ""))
        elif kind == "tool_call_response":
            texts.append(as_text(part.get("response")) or "")
        elif kind == "text":
            texts.append(as_text(part.get("content")) or "")
        else:
            texts.append(f"[{kind}] {as_text(part.get('content', part)) or ''}")
    is_result = parts and all(part.get("type") == "tool_call_response" for part in parts)
    return Message("tool" if is_result else role, "\n".join(texts), tuple(calls))
