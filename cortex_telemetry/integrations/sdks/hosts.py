"""Which provider serves a host, under the name that the price table uses."""

from __future__ import annotations

from functools import lru_cache

# A domain covers the hosts under it.
_PROVIDERS_BY_DOMAIN = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "google",
    "openai.azure.com": "azure",
    "openai.azure.us": "azure",
    "cognitiveservices.azure.com": "azure",
    "api.cognitive.microsoft.com": "azure",
    "ai.azure.com": "azure",
    "api.groq.com": "groq",
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "x-ai",
    "api.mistral.ai": "mistral",
    "api.cohere.ai": "cohere",
    "api.cohere.com": "cohere",
    "api.together.xyz": "together",
    "api.together.ai": "together",
    "api.fireworks.ai": "fireworks",
    "api.cerebras.ai": "cerebras",
    "api.perplexity.ai": "perplexity",
    "api.moonshot.ai": "moonshotai",
    "api.novita.ai": "novita",
}
# These accept stream_options.include_usage, and send a chat stream's usage only if it is set.
NEED_ASKING_FOR_USAGE = frozenset(("openai", "azure", "google", "x-ai", "deepseek", "together", "fireworks"))


@lru_cache(maxsize=256)
def provider_at(host: str) -> str:
    """An unknown host stands for itself, so its calls are unpriced until a price file names it."""
    for domain, provider in _PROVIDERS_BY_DOMAIN.items():
        if host == domain or host.endswith(f".{domain}"):
            return provider
    if host.endswith(".googleapis.com") and "aiplatform" in host:
        return "google"
    if host.endswith((".amazonaws.com", ".api.aws")) and "bedrock" in host:
        return "aws"
    return host or "unknown"
