"""Compare the bundled table with LiteLLM's, which serves as an oracle.

`python -m tests.support.litellm_prices` lists each model whose price differs by over 1%.
"""

import json
import re
from datetime import datetime, timezone
from importlib import metadata

from cortex_telemetry.records import Tokens
from cortex_telemetry.usage.prices.table import load_prices
from tests.support.pricing import event

AT = datetime(2026, 12, 15, 12, tzinfo=timezone.utc)
PROVIDERS = {
    **dict.fromkeys(("openai", "text-completion-openai"), "openai"),
    **dict.fromkeys(("azure", "azure_ai", "azure_text"), "azure"),
    **dict.fromkeys(("bedrock", "bedrock_converse", "bedrock_mantle"), "aws"),
    **dict.fromkeys(("gemini", "vertex_ai"), "google"),
    "anthropic": "anthropic",
}
# By probe: the tokens, the tier, and the oracle's key for the price of one of those tokens.
PROBES = {
    "input": (Tokens(1000), None, "input_cost_per_token"),
    "output": (Tokens(0, 1000), None, "output_cost_per_token"),
    "cache_read": (Tokens(1000, cache_read=1000), None, "cache_read_input_token_cost"),
    "cache_write": (Tokens(1000, cache_write=1000), None, "cache_creation_input_token_cost"),
    "above 200k": (Tokens(250_000), None, "input_cost_per_token_above_200k_tokens"),
    "above 272k": (Tokens(300_000), None, "input_cost_per_token_above_272k_tokens"),
    "batch": (Tokens(1000), "batch", "input_cost_per_token_batches"),
    "flex": (Tokens(1000), "flex", "input_cost_per_token_flex"),
    "priority": (Tokens(1000), "priority", "input_cost_per_token_priority"),
}


# By a pattern for "provider name probes": why the two tables differ.
CAUSES = {
    r"aws \S+ (batch|flex|priority| )+$": "AWS rounds a tier's price to a cent, and our rule does not",
    r"aws (anthropic|claude|openai|amazon\.nova-2)": "with no region in its id, we use the regional price",
    r"azure \S+/gpt-5\.6|openai gpt-5\.6-cyber": "an ended promotion, or an unlisted long-context rate",
    r"azure azure/(ada|gpt-3\.5|gpt-4-turbo|text-embedding)": "LiteLLM has a regional price, we the global",
    r"google (gemini/)?gemini-2\.5-pro ": "the Gemini API now bills this model as its successor",
    r"google vertex_ai/(claude-3-5-haiku|gemini-2\.0)": "a retired model that had another price on Vertex AI",
    r"\w+ \S*(gpt-4o-mini-tts|claude-opus-5-5|ft:gpt-4o-2024-11)": "the two sources disagree",
}


def cause_of(provider, name, probes):
    described = " ".join((provider, name, *probes))
    return next((cause for pattern, cause in CAUSES.items() if re.match(pattern, described)), None)


def oracle():
    """Read from its file, since importing LiteLLM takes seconds."""
    path = metadata.distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    return json.loads(path.read_text("utf-8"))


def compare():
    """The models that both tables price, and by probe the dollars per million tokens where they differ."""
    table, found = load_prices(), {}
    for name, entry in oracle().items():
        provider = PROVIDERS.get(str(entry.get("litellm_provider")).removesuffix("_models").split("-")[0])
        if provider is None:
            continue
        prefix, _, rest = name.partition("/")
        model = rest if prefix in PROVIDERS else name
        seller = prefix if prefix == "vertex_ai" else provider
        for probe, (tokens, tier, key) in PROBES.items():
            cost = table.cost(event(tokens, model, seller, tier, AT))
            if cost is not None and entry.get(key):
                cost -= table.price(event(Tokens(), model, seller, tier, AT)).known  # any fee by the request
                ours, theirs = float(cost) * 1e6 / (tokens.input + tokens.output), entry[key] * 1e6
                differences = found.setdefault((provider, name), {})
                if abs(ours - theirs) > 0.01 * theirs:
                    differences[probe] = (round(ours, 6), round(theirs, 6))
    return found


if __name__ == "__main__":
    compared = compare()
    different = {model: probes for model, probes in compared.items() if probes}
    for cause in (*CAUSES.values(), None):
        models = [model for model, probes in different.items() if cause_of(*model, probes) == cause]
        print(f"{len(models)}: {cause or 'no known cause'}")
        for model in models:
            print("   ", *model, different[model])
    print(f"{len(different)} of {len(compared)} models differ; each pair is our price, then LiteLLM's")
