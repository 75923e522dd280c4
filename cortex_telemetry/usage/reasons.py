"""Why a call is incomplete or unpriced, in the sentences that reports and warnings share."""

from __future__ import annotations

# The values of UsageEvent.incomplete.
INCOMPLETE = {
    "no_usage": "The reply had no token counts. Pass it to call.record(), and ask streams for their usage.",
    "abandoned": "The stream was not read to the end.",
    "cancelled": "The call was cancelled.",
    "stream_error": "The stream ended with an error.",
    "truncated": "The stream ended before the provider said that it had finished.",
    "failed": "The request failed after the provider may have done the work.",
    "interrupted": "The process ended while the call was open.",
    "unknown_request": "The request went to an endpoint that may cost money, and whose usage is not read.",
    "unreadable": "The reply could not be read.",
    "pending": "The provider was still at work on the request, and its result was not fetched.",
}
# The values of Cost.gaps. A name follows the colon in those that have one.
UNPRICED = {
    "no_price": "The price table has no row for this model at this provider.",
    "no_tier_price": "The price table has no row for this model on the tier or route {}.",
    "no_rate": "The model's row has no {} price.",
    "unknown_count": "The reply counts {}, which has no price.",
    "long_context": "The counts are a sum of requests, some of which may have had the long-context rate.",
    "other_model": "Part of the call ran on {}, whose price is not known.",
}


def explain(reason: str) -> str:
    """A sentence for ``UsageEvent.incomplete``, or for one of ``Cost.gaps``."""
    kind, _, name = reason.partition(":")
    # A store may hold a reason that a later release wrote.
    return (INCOMPLETE.get(kind) or UNPRICED.get(kind) or "The reason given is {1}.").format(name, reason)
