"""Say which names mean the same provider, service tier or model.

Only an affix that leaves the model the same is ever removed: a path, a region, a date or a version.
So ``acme-1-ultra`` is never taken for ``acme-1``.
"""

from __future__ import annotations

import re

STANDARD = "standard"
MAX_NAME = 512

# By the price table's id, without punctuation.
_OTHER_SPELLINGS = {
    "anthropic": "claude anthropicmessages",
    "aws": "bedrock awsbedrock amazon amazonbedrock bedrockconverse bedrockruntime bedrockmantle",
    "azure": "azureopenai azureaiopenai azureaiinference azureai azurefoundry azureaifoundry",
    "cloudflare": "workersai cloudflareworkersai",
    "cohere": "coherechat",
    "fireworks": "fireworksai",
    "githubcopilot": "copilot",
    "google": (
        "gemini googlegemini googleai googlegenai googlegenerativeai googlegla googlecloud googlevertex "
        "googlevertexai vertex vertexai anthropicvertex gcp gcpgemini gcpgenai gcpvertexai"
    ),
    "mistral": "mistralai",
    "moonshotai": "moonshot",
    "novita": "novitaai",
    "openai": "openaichat openairesponses",
    "ovhcloud": "ovh",
    "perplexity": "perplexityai",
    "together": "togetherai",
    "voyageai": "voyage",
    "xai": "grok",
    "zhipuai": "zhipu",
}
_PROVIDERS = {spelling: key for key, spellings in _OTHER_SPELLINGS.items() for spelling in spellings.split()}
_STANDARD_TIERS = frozenset(
    ("default", "auto", "on_demand", "standard_only", "unspecified", "traffic_type_unspecified")
)
_REGIONS = frozenset("global regional us us-gov eu apac au ca in jp".split())

_MONTH = "(?:0[1-9]|1[0-2])"
_DAY = "[0-3][0-9]"
_DATES = f"20[0-9][0-9]-?{_MONTH}-?{_DAY}|{_MONTH}-?{_DAY}|{_MONTH}-20[0-9][0-9]|[23][0-9]{_MONTH}"
# A bare -v2 names the next model as often as not, and -latest moves on to it, so neither is a version here.
_VERSIONS = "v?[0-9]:[0-9]|v1|0[0-9][0-9]"
# What follows a colon, such as :free, is part of the name and stays.
_SUFFIX = re.compile(
    f"(?:[-@](?:{_DATES}|{_VERSIONS})|(?:-v[0-9])?@[0-9]{{8}}|:latest|@default)(?=(?::[a-z]+)?$)"
)
# Such an ARN hides whether Bedrock's route is global, regional or paid by the hour.
is_hidden_route = re.compile(":(?:application-inference-profile|provisioned-model)/").search
_FULL_DATE = re.compile("[-@](20[0-9][0-9])-?([01][0-9])-?([0-3][0-9])")


def provider_key(provider: str) -> str:
    key = "".join(filter(str.isalnum, provider.lower())) or provider
    return _PROVIDERS.get(key, key)


def tier_key(tier: str | None) -> str:
    key = (tier or STANDARD).strip().lower()
    return STANDARD if key in _STANDARD_TIERS else key.removeprefix("on_demand_")


def model_forms(provider: str, model: str) -> list[str]:
    """The names under which a price for ``model`` may be listed, the most exact first."""
    forms: list[str] = []
    for name in _without_prefixes(provider, model.strip().lower()):
        forms.append(name)
        forms += [_FULL_DATE.sub(spelling, name) for spelling in (r"-\1\2\3", r"-\1-\2-\3")]
        while (shorter := _SUFFIX.sub("", name, count=1)) != name:
            name = shorter
            forms.append(name)
    return list(dict.fromkeys(forms))


def _without_prefixes(provider: str, name: str) -> list[str]:
    names = [name]
    if name.startswith("ft:"):  # ft:BASE:ORGANIZATION:SUFFIX:ID
        names.append(":".join(name.split(":")[:2]))
    elif ".ft-" in name:  # Azure's form
        names.append(name.partition(".ft-")[0] + ".ft")
    # Vertex AI puts a publisher before a name, and Bedrock an ARN.
    if provider == "google" or name.startswith(("models/", "arn:")):
        name = name.rpartition("/")[2]
        names.append(name)
    for separator in "/:":
        owner, _, rest = name.partition(separator)
        if rest and provider_key(owner) == provider:
            name = rest
            names.append(name)
    region, _, rest = name.partition(".")
    if rest and region in _REGIONS:
        names.append(rest)
    return names


def is_route_to(provider: str, requested: str, reported: str) -> bool:
    """Whether ``requested`` is the reported model with a route added, which may have its own price.

    Bedrock reports ``claude-x`` for ``global.anthropic.claude-x-v1:0``.
    """
    if is_hidden_route(requested):
        return True
    reported = reported.strip().lower()
    endings = ("." + reported, "/" + reported)
    forms = model_forms(provider, requested)
    return any(form.endswith(endings) or form.startswith(reported + ":") for form in forms)
