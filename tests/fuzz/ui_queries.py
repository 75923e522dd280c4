"""The addresses that the browser's API is asked."""

import json
import tempfile
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qsl

from cortex_telemetry.lens.errors import QueryError, TraceNotFound
from cortex_telemetry.lens.web.api import ENDPOINTS
from tests.support.browsing import sample_story

SEEDS = [
    b"spend?since=2026-03-02+09:00&until=7d&where.tenant_id=north",
    b"activity?until=2026",
    b"tools?since=1000",
    b"traces?search=web&status=error&order=slowest&min_duration=250ms&after=1:a&where.model=acme-1",
    b"cost?by=tenant_id,day,attributes.plan&sort=calls",
    b"cost.csv?by=model",
    b"traces?order=cost&by_calls=1&where.score.helpful%3C=0.5&without.user_id=x&name=%C3%A9",
    b"stats?by=model,service.version,score.tone&since=2026-03-02+10:00&name=llm_call&where.size%3E=3",
    b"sessions?after=1:a/s&where.tenant_id%21%3D=north",
    b"session?id=s",
    b"trace?id=00000003",
    b"optimizer?trace=last&span=11",
]


@lru_cache
def _store():
    folder = tempfile.TemporaryDirectory()
    return folder, sample_story().store(Path(folder.name))


def check(data: bytes):
    name, _, query = data.decode("latin-1").partition("?")
    if name in ENDPOINTS:
        try:
            json.dumps(ENDPOINTS[name](_store()[1], dict(parse_qsl(query))), allow_nan=False, default=list)
        except (QueryError, TraceNotFound):
            pass
