import base64
import random

import pytest

import cortex_telemetry as ct
from tests.redaction import samples


def recorded(all_attributes):
    with ct.testing.capture() as seen:
        for attributes in all_attributes:
            ct.span("sample", attributes).end()
    return [span.attributes for span in seen.spans]


def test_no_listed_credential_gets_through():
    given, secrets = zip(*samples.credentials(1))
    assert len(given) >= 200
    assert [kept for kept, secret in zip(recorded(given), secrets) if secret[-8:] in str(kept)] == []


def test_ordinary_values_that_look_like_credentials_are_kept():
    given = list(samples.ordinary(1))
    assert len(given) >= 200
    assert recorded(given) == given


@pytest.mark.parametrize(
    "words", ["aws configure set aws_secret_access_key", "token", "API key", "secret is"]
)
def test_a_base64_key_after_a_telling_word_is_masked_wherever_its_slashes_fall(words):
    keys = [base64.b64encode(random.Random(seed).randbytes(30)).decode() for seed in range(200)]
    assert [key for key in keys if key[-8:] in str(recorded([{"note": f"{words} {key}"}]))] == []
