import contextlib
import tempfile

import cortex_telemetry as ct
from cortex_telemetry.config import loading

SEEDS = [
    b'{"tracing": {"backend": ["otlp", "lens"], "otlpEndpoint": "https://c.example:4318/v1/traces"}}',
    b'{"tracing": {"otlpHeaders": "a=b%20c", "sampleRatio": "0.5", "redactPatterns": ["x+"]}}',
    b'\xef\xbb\xbf{"metrics": {"multiprocessDir": "~/m"}, "usage": {"usageContext": {"feature": "f"}}}',
]


def check(data):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(ct.SettingsError):
        file.write(data)
        file.flush()
        loading.load(file.name)
