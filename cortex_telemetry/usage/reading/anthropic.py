"""Count Anthropic's messages. The input leaves out the cache, and the top level leaves out some steps."""

from __future__ import annotations

from ...records import NOT_BILLED, Tokens
from .counted import AFTER_REASONING, CHAT, Counted, added, cache_writes, counted, new_tuple, stated_charge
from .fields import Fields, Tally, each_of, fields_of, part, schema, text, total

USAGE = schema(
    "input_tokens output_tokens total_tokens service_tier speed inference_geo iterations fallback_credit "
    "type model list_cost",
    cache_read="cache_read_input_tokens",
    cache_write="cache_creation_input_tokens",
    cache_creation=schema(
        cache_write_short="ephemeral_5m_input_tokens", cache_write_1h="ephemeral_1h_input_tokens"
    ),
    output_tokens_details=schema(reasoning="thinking_tokens"),
    server_tool_use=schema("web_fetch_requests tool_search_requests", web_searches="web_search_requests"),
)
_is_plain = frozenset(USAGE).difference(("list_cost",)).issuperset
# Whether a refusal before any output is billed, by its category. Anthropic says that the list can change.
_REFUSAL_IS_BILLED: dict[str | None, bool] = {
    **dict.fromkeys(("bio", "frontier_llm", "reasoning_extraction"), True),
    **dict.fromkeys((None, "cyber", "general_harms", "cryptanalysis"), False),
}
# Server tools that cost only their tokens, or that the usage counts.
_KNOWN_TOOLS = ("web_search", "web_fetch", "advisor", "tool_search")


def read_message(body: Fields, usage: Fields) -> Counted:
    get = usage.get
    prompt, output = total(get("input_tokens")), total(get("output_tokens"))
    blocks = body.get("content")
    if (
        output
        and type(usage) is dict
        and _is_plain(usage)
        and not (get("iterations") or get("server_tool_use") or get("output_tokens_details"))
        and not (blocks and _unknown_tools(each_of(blocks)))
    ):  # The commonest usage, read without a schema.
        read, written, for_an_hour = get("cache_read_input_tokens"), get("cache_creation_input_tokens"), 0
        read, written, itemised = part(read) if read else 0, part(written) if written else 0, 0
        lifetimes = fields_of(get("cache_creation"))
        if written:
            for_an_hour = part(lifetimes.get("ephemeral_1h_input_tokens"))
            itemised = for_an_hour + part(lifetimes.get("ephemeral_5m_input_tokens"))
        if itemised == written if written else type(lifetimes) is dict and not any(lifetimes.values()):
            counts = (prompt + read + written, output, read, written, for_an_hour, 0)
            return new_tuple(Tokens, counts + AFTER_REASONING), CHAT, (), None

    tally = Tally(usage, USAGE)
    for name in _unknown_tools(each_of(blocks)):
        tally.add_unknown(name)
    steps = each_of(get("iterations")) or [usage]
    parts = [_step_tokens(step) for step in steps]
    by_model: dict[str, list[Tokens]] = {}
    for position, (step, tokens) in enumerate(zip(steps, parts)):
        model = text(step.get("model"))
        if not tokens.output and _is_free_refusal(body, steps, position, tally):
            model = NOT_BILLED
        if model is not None and model != body.get("model"):
            by_model.setdefault(model, []).append(tokens)
    whole = added(parts)
    tally.counts.update(zip(Tokens._fields[2:5], whole[2:5]))
    tokens, *rest = counted(*whole[:2], tally, CHAT, stated_charge(usage))
    others = tuple([(model, added(shares)) for model, shares in by_model.items()])
    return (tokens._replace(other_models=others) if others else tokens, *rest)  # type: ignore[return-value]


def _step_tokens(step: Fields) -> Tokens:
    counts = Tally(step, USAGE).counts
    read, written = counts.get("cache_read", 0), cache_writes(counts)
    prompt = total(step.get("input_tokens")) + read + written
    return Tokens(prompt, total(step.get("output_tokens")), read, written, counts.get("cache_write_1h", 0))


def _unknown_tools(blocks: list[Fields]) -> list[str]:
    """The server tools that may have a fee. Code execution has none beside a web search or fetch."""
    names = [text(block.get("name")) or "" for block in blocks if block.get("type") == "server_tool_use"]
    if not names:
        return names
    on_the_web = "web_search" in names or "web_fetch" in names
    return [
        name
        for name in names
        if not name.startswith(_KNOWN_TOOLS) and not (on_the_web and name.endswith("code_execution"))
    ]


def _is_free_refusal(body: Fields, steps: list[Fields], position: int, tally: Tally) -> bool:
    """Whether this step, which has no output, is a refusal that Anthropic does not bill."""
    step, later = steps[position], steps[position + 1 :]
    if step.get("type") not in (None, "message", "fallback_message"):
        return False
    if not later and body.get("stop_reason") == "refusal":
        category = text(fields_of(body.get("stop_details")).get("category"))
    elif later and later[-1].get("type") == "fallback_message":
        handovers = [block for block in each_of(body.get("content")) if block.get("type") == "fallback"]
        own = [
            block
            for block in handovers
            if fields_of(block.get("from") or block.get("from_")).get("model") == step.get("model")
        ]
        handover = own or handovers[position : position + 1]
        category = text(fields_of(handover[0].get("trigger")).get("category")) if handover else "unnamed"
    else:
        return False
    if category not in _REFUSAL_IS_BILLED:
        tally.add_unknown(f"refused_tokens.{category}", _step_tokens(step).input)
    return not _REFUSAL_IS_BILLED.get(category)
