"""Compare the readings that several witnesses give: one request, a sum of requests, or another request."""

from __future__ import annotations

from collections.abc import Sequence

from ..usage.reading.bodies import Reading
from .seen import Counts

NOTHING = Reading()
_GAPS = ("model", "service_tier", "response_id", "provider_request_id", "finish_reasons")


def counts_of(reading: Reading) -> Counts:
    return reading.tokens and reading.tokens[:2]


def is_another_request(
    reading: Reading, others: Sequence[Reading], encloses_them: bool, may_be_renamed: bool
) -> bool:
    """Whether ``reading`` describes a request that none of ``others`` does, alone or added up.

    With ``may_be_renamed``, a framework may have given the reply an id of its own making.
    """
    counts, response_id = counts_of(reading), reading.response_id
    known = [each for each in others if each.tokens is not None or each.response_id]
    ids = {each.response_id for each in known}
    if counts is None or not known or (response_id and response_id in ids):
        return False
    counted = [each.tokens for each in known if each.tokens is not None]
    total = sum(tokens.input for tokens in counted), sum(tokens.output for tokens in counted)
    if counts == total or counts in map(counts_of, known):
        return bool(response_id) and None not in ids and not may_be_renamed
    # Around the others, different counts are their sum. Beside them, they are another request.
    return bool(response_id) or (bool(counted) and not encloses_them)


def with_gaps_filled(reading: Reading, other: Reading) -> Reading:
    return reading._replace(**{name: getattr(other, name) for name in _GAPS if not getattr(reading, name)})
