"""Which requests to a provider cost money. One that is in no list may, so it is stored as a gap."""

from __future__ import annotations

import re
from functools import cache, lru_cache

FREE, UNREAD, RESULT, RESULT_LINES = "free", "unread", "result", "result lines"

# In these paths, * is one segment and ** is any number. Each is the end of a POST's path.
_PATHS_BY_OPERATION = {
    "chat": (
        "/completions /responses /responses/compact /v1/messages /interactions /decisions *:generateContent "
        "*:streamGenerateContent *:rawPredict *:streamRawPredict /model/**/converse "
        "/model/**/converse-stream /model/**/invoke /model/**/invoke-with-response-stream /api/chat "
        "/api/generate /v1/chat /v2/chat"
    ),
    "embeddings": (
        "/embeddings *:embedContent *:batchEmbedContents /*embedding*:predict /api/embed /v1/embed /v2/embed"
    ),
    "image": "/images/generations /images/edits /images/variations /imagen*:predict",
    "audio": "/audio/speech /audio/transcriptions /audio/translations",
    "video": "/videos /videos/*/remix /videos/edits /videos/extensions",
    "agent": "/threads/runs /threads/*/runs /threads/*/runs/*/submit_tool_outputs",
    "cache": "/cachedContents",
}
# These whole paths may cost money, and their replies do not say how much.
_UNREAD = (
    "/agents/sessions /agents/sessions/*/events /agents/automations /agents/automations/*/invocations "
    "/agents/environments /audio/voices /chatkit/sessions /containers /content_provenance_checks "
    "/evals/*/runs /fine_tuning/alpha/graders/run /fine_tuning/jobs /fine_tuning/jobs/*/resume "
    "/live/sessions /live/sessions/*/accept /live/sessions/*/fork /realtime/calls /realtime/calls/*/accept "
    "/realtime/client_secrets /realtime/sessions /realtime/transcription_sessions "
    "/realtime/translations/client_secrets /videos/characters /complete /deployments /deployments/*/run "
    "/dreams /sessions /sessions/*/events /auth_tokens /interactions/*/auth_tokens /triggers "
    "/triggers/*/executions /voices /tunedModels /tuningJobs /batchPredictionJobs /**:predict "
    "/**:predictLongRunning /**:importFile /**:uploadToFileSearchStore /cachedContents/* "
    "/**:generateAnswer /accounts/*/ai/run/** /async-invoke /guardrail/**/apply /**/ocr /rerank "
    "/video/generations/jobs"
)
# Requests that change nothing are free too. A batch is billed when its results are fetched.
_FREE = (
    "/agents /agents/* /agents/automations/* /agents/automations/*/pause /agents/automations/*/resume "
    "/agents/environments/** /agents/history_stores/** /agents/memory_stores/** /agents/sessions/* "
    "/agents/templates/* /assistants /assistants/* /audio/voice_consents /audio/voice_consents/* /batches "
    "/chat/completions/* /compliance/** /containers/*/files /conversations /conversations/** /credentials "
    "/credentials/* /deployments/* /environments /environments/** /evals /evals/* /files /files:register "
    "/fileSearchStores /fine_tuning/alpha/graders/validate /fine_tuning/checkpoints/** /memory_stores "
    "/memory_stores/** /messages/batches /messages/count_tokens /moderations /organization /organization/** "
    "/organizations/** /projects/*/**roles /projects/*/roles/* /responses/input_tokens /sessions/* "
    "/sessions/*/resources /sessions/*/resources/* /skills /skills/** /threads /threads/* "
    "/threads/*/messages /threads/*/messages/* /threads/*/runs/* /triggers/* /tunedModels/* /tunnels "
    "/tunnels/** /uploads /uploads/** /user_profiles /user_profiles/** /vaults /vaults/** /vector_stores "
    "/vector_stores/** /webhook_endpoints /webhook_endpoints/** /webhooks /webhooks/* /**/archive "
    "/**/cancel /**/hangup /**/pause /**/refer /**/reject /**/unpause /**:cancel /**:asyncBatchEmbedContent "
    "/**:batchGenerateContent /**:computeTokens /**:countTokens /**:fetchPredictOperation "
    "/**:validateReinforcementTuningReward /detokenize /oauth/token /tokenize /tokenize-text /traces/ingest"
)
_FREE_FIRST = "/count-tokens:rawPredict /model/**/count-tokens"
# Replies that can hold the usage of work that an earlier request began, or that tell where it will be.
_RESULTS = {
    ("GET", RESULT_LINES): "/files/*/content /messages/batches/*/results /files/*:download",
    ("GET", RESULT): (
        "/responses/* /interactions/* /threads/*/runs /threads/*/runs/* /videos /videos/* /batches /batches/*"
    ),
    ("POST", RESULT): (
        "/responses/*/cancel /interactions/*/cancel /threads/*/runs/*/cancel /batches "
        "*:batchGenerateContent *:asyncBatchEmbedContent"
    ),
}
_PREFIX = r"(?:^|/v\d\w*|/locations/[^/]+)"


@cache
def _pattern(paths: str, prefix: str = "") -> re.Pattern[str]:
    choices = re.escape(paths).replace(r"\ ", "|").replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
    return re.compile(f"{prefix}(?:{choices})$")


@lru_cache(maxsize=1024)
def listed_as(method: str, path: str) -> str | None:
    """The operation of a paid request, or FREE, UNREAD, RESULT or RESULT_LINES. None if it is in no list."""
    path = "/" + path.strip("/")
    for (listed_method, kind), paths in _RESULTS.items():
        if method == listed_method and _pattern(paths).search(path):
            return kind
    if method in ("GET", "DELETE", "HEAD", "OPTIONS") or _pattern(_FREE_FIRST).search(path):
        return FREE
    for operation, paths in _PATHS_BY_OPERATION.items():
        if method == "POST" and _pattern(paths).search(path):
            return operation
    if _pattern(_UNREAD, _PREFIX).search(path):
        return UNREAD
    return (
        FREE if _pattern(_FREE, _PREFIX).search(path) or (method == "PATCH" and "/models/" in path) else None
    )


def is_read(kind: str | None) -> bool:
    """Whether ``listed_as`` gave the operation of a request whose reply has its usage."""
    return kind in _PATHS_BY_OPERATION


def model_in(path: str) -> str | None:
    """The model that a path names, as those of Gemini, Bedrock and Azure do."""
    found = _MODEL_IN_PATH.search(path)
    return found and (found[1] or found[2] or found[3])


_MODEL_IN_PATH = re.compile(r"/models/([^/]+):\w+$|/model/(.+)/[\w-]+$|/deployments/([^/]+)/")
