"""The one policy for repeating a failed call. The failure itself says how often."""

import random
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import cast

import tenacity

from tracebuilder.runtime.errors import CallFailed

FIRST_WAIT = 1.0
LONGEST_WAIT = 120.0


def _failure(state: tenacity.RetryCallState) -> CallFailed:
    return cast(CallFailed, state.outcome and state.outcome.exception())


def _wait(state: tenacity.RetryCallState) -> float:
    backoff = FIRST_WAIT * 2.0 ** (state.attempt_number - 1) * random.uniform(0.5, 1)
    return backoff if (asked := _failure(state).wait) is None else asked


def _gives_up(state: tenacity.RetryCallState) -> bool:
    return state.attempt_number > _failure(state).retries or state.upcoming_sleep > LONGEST_WAIT


retried = tenacity.retry(
    retry=tenacity.retry_if_exception_type(CallFailed), wait=_wait, stop=_gives_up, reraise=True
)


def retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return float(milliseconds) / 1000
        if (after := headers.get("retry-after")) is None:
            return None
        if after.replace(".", "", 1).isdigit():
            return float(after)
        return max(0.0, parsedate_to_datetime(after).timestamp() - time.time())
    except ValueError:
        return None
