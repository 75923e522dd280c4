import pytest

import cortex_telemetry as ct
from cortex_telemetry.redaction.identifiers import masked_event, stored_forms

KEYS = ["sk-" + "a1B2" * 8, "sk-" + "c3D4" * 8]


def call_under(**fields):
    """The masked attribution of a call, which its span must agree with."""
    events = []
    ct.set_usage_observer(events.append)
    with (
        ct.testing.capture() as seen,
        ct.usage_context(**fields),
        ct.llm_call(provider="acme", model="m") as call,
    ):
        call.record_usage(input=1, output=1)
    event = masked_event(events[0])
    assert masked_event(event) is event
    context = event.to_dict()["context"]
    flat = {**context.pop("attributes", {}), **context}
    assert flat.items() <= seen.span("llm_call").attributes.items()
    return flat


@pytest.mark.parametrize("tenant", ["sk-telecom-enterprise", "sk-hynix-semiconductor", "auth:user-1234"])
def test_a_name_that_resembles_a_credential_is_kept(tenant):
    assert call_under(tenant_id=tenant) == {"tenant_id": tenant}


def test_credentials_stay_distinct_and_findable():
    stored = [call_under(user_id=key)["user_id"] for key in KEYS]
    assert stored == [stored_forms(key)[1] for key in KEYS] and stored[0] != stored[1]
    assert "a1B2" not in stored[0]


@pytest.mark.parametrize("tenant", ["north-wind-7", "550e8400-e29b-41d4-a716-446655440000"])
def test_a_tenant_under_a_credentials_key_is_still_the_tenant(tenant):
    stored = call_under(tenant_id=tenant, attributes={"account_key": tenant, "api_key_id": "key_7"})
    assert stored == {"tenant_id": tenant, "account_key": stored_forms(tenant)[1], "api_key_id": "key_7"}


def test_a_key_of_no_known_shape_is_hidden_in_the_fields_beside_it():
    key = "Zx81" * 8
    stored = call_under(user_id=key, attributes={"api_key": key, "password": "hunter2"})
    assert stored == {
        "user_id": stored_forms(key)[1],
        "api_key": stored_forms(key)[1],
        "password": "[masked]",
    }


def test_a_pattern_of_the_users_merges_no_users():
    ct.configure(backend="none", redact_patterns=[r"\w+@\w+"])
    assert call_under(user_id="ann@north") == {"user_id": stored_forms("ann@north")[1]}


def test_an_id_set_on_a_span_gets_the_same_fingerprint():
    with ct.testing.capture() as seen:
        ct.span("turn", {"session_id": KEYS[0]}).end()
    assert seen.span("turn").attributes == {"session_id": stored_forms(KEYS[0])[1]}
