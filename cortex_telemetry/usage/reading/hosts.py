"""Which provider serves a host, and whether the host is a route with prices of its own."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from ..prices.names import tier_key


class Host(NamedTuple):
    provider: str  # as the price table names it
    route: str | None = None  # such as "regional"; pass it to billed_tier


# A domain covers the hosts under it. The first that fits wins.
_HOSTS_BY_DOMAIN = {
    "api.openai.com": Host("openai"),
    "api.anthropic.com": Host("anthropic"),
    "generativelanguage.googleapis.com": Host("google"),
    "claude.googleapis.com": Host("anthropic"),
    "azure.us": Host("azure", "gov"),
    "openai.azure.com": Host("azure"),
    "cognitiveservices.azure.com": Host("azure"),
    "api.cognitive.microsoft.com": Host("azure"),
    "ai.azure.com": Host("azure"),
    "api.groq.com": Host("groq"),
    "openrouter.ai": Host("openrouter"),
    "api.deepseek.com": Host("deepseek"),
    "api.x.ai": Host("x-ai"),
    "api.mistral.ai": Host("mistral"),
    "api.cohere.ai": Host("cohere"),
    "api.cohere.com": Host("cohere"),
    "api.together.xyz": Host("together"),
    "api.together.ai": Host("together"),
    "api.fireworks.ai": Host("fireworks"),
    "api.cerebras.ai": Host("cerebras"),
    "api.perplexity.ai": Host("perplexity"),
    "api.moonshot.ai": Host("moonshotai"),
    "api.novita.ai": Host("novita"),
    "api.arcee.ai": Host("arcee"),
    "api.avian.io": Host("avian"),
    "inference.baseten.co": Host("baseten"),
    "api.cloudflare.com": Host("cloudflare"),
    "api.doubleword.ai": Host("doubleword"),
    "api.meta.ai": Host("meta"),
    "api.minimax.io": Host("minimax"),
    "api.voyageai.com": Host("voyageai"),
    "api.z.ai": Host("zai"),
    "open.bigmodel.cn": Host("zhipuai"),
}
# The regions whose prices the table lists for Bedrock.
_BEDROCK_HOME = {"us-east-1", "us-east-2", "us-west-2"}
# These accept stream_options.include_usage, and send a chat stream's usage only if it is set.
NEED_ASKING_FOR_USAGE = frozenset(("openai", "azure", "google", "x-ai", "deepseek", "together", "fireworks"))


@lru_cache(maxsize=256)
def host_of(name: str) -> Host:
    """An unknown host is its own provider, so its calls are unpriced until a price file names it."""
    region, _, rest = name.partition(".")
    if rest in ("api.openai.com", "api.x.ai"):  # data residency, as in eu.api.openai.com
        return Host(_HOSTS_BY_DOMAIN[rest].provider, region)
    if region == "aws-external-anthropic" and name.endswith(".api.aws"):  # Anthropic's own platform on AWS
        return Host("anthropic")
    for domain, host in _HOSTS_BY_DOMAIN.items():
        if name == domain or name.endswith(f".{domain}"):
            return host
    if name.endswith(".googleapis.com") and "aiplatform" in name:
        is_global = name in ("aiplatform.googleapis.com", "global-aiplatform.googleapis.com")
        return Host("google", None if is_global else "regional")
    if name.endswith((".amazonaws.com", ".api.aws")) and "bedrock" in name:
        regions = set(name.split("."))
        return Host("aws", None if regions & _BEDROCK_HOME else "gov" if ".us-gov-" in name else "regional")
    return Host(name or "unknown")


@lru_cache(maxsize=256)
def billed_tier(requested: str | None, reported: str | None, route: str | None = None) -> str | None:
    """The service tier of a usage event, from the caller's tier, the reply's and the host's route.

    The reply's tier wins, since a provider may serve a request on another tier than it asked for. A batch
    is the exception: its results say "default". A route follows the tier, as in "batch-regional".
    """
    tier = reported or requested
    if requested and reported and tier_key(requested) == "batch":
        _, dash, region = reported.partition("-")
        tier = f"batch{dash}{region}"
    if not route or (tier and tier.endswith(f"-{route}")):
        return tier
    return f"{tier_key(tier)}-{route}"
