from cortex_telemetry.redaction.credentials import Redactor
from cortex_telemetry.redaction.scrubbing import Scrubber

SEEDS = [
    b"Authorization: Bearer abc.def\0postgres://u:p@h/db?key=1",
    b'{"api_key": "a\\"b", "max_tokens": 5}\0Cookie: a=1; b=2\0sk-aaaaaaaaaaaaaaaaaaaa',
]


def check(data):
    """The check of a whole batch never passes a text that the rules would mask on its own."""
    texts = data.decode("utf-8", "replace").split("\0")
    redactor = Redactor()
    masked = [redactor.text(text) for text in texts]
    assert masked == texts or not Scrubber(redactor, len(data)).is_clean(texts)
