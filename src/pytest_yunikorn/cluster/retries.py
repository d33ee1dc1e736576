"""Which HTTP requests are repeated, and after what delay. Both API clients use this policy."""

from collections.abc import Callable

import tenacity
import urllib3

MAX_ATTEMPTS = 10
TOO_MANY_REQUESTS = 429
GATEWAY_STATUSES = (502, 503, 504)
# Seconds. All attempts together take about one second, so that a server that has exited is detected promptly.
RETRY_DELAY_STEP = 0.025
# Seconds. After a 429 without Retry-After, the delay doubles from the first value up to the second.
MIN_THROTTLE_DELAY = 0.25
MAX_THROTTLE_DELAY = 8


def send_with_retries(send: Callable[[], urllib3.BaseHTTPResponse], *, idempotent: bool) -> urllib3.BaseHTTPResponse:
    """Call `send` until its result is final or MAX_ATTEMPTS is reached, and return or raise that result.

    A 429 means that the request was not processed, so it is repeated for every method. After a connection reset, an
    EOF or a gateway error the request may have been processed, so it is repeated only if `idempotent`. A timeout is
    never repeated, since that would multiply the time to detect a hung server.
    """

    def should_retry(state: tenacity.RetryCallState) -> bool:
        assert state.outcome
        if state.outcome.failed:
            connection_errors = (urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError)
            return idempotent and isinstance(state.outcome.exception(), connection_errors)
        status: int = state.outcome.result().status
        return status == TOO_MANY_REQUESTS or (idempotent and status in GATEWAY_STATUSES)

    retrying = tenacity.Retrying(
        retry=should_retry,
        wait=_compute_delay,
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        before_sleep=_release_connection,
        retry_error_callback=_get_last_result,
    )
    return retrying(send)


def _compute_delay(state: tenacity.RetryCallState) -> float:
    assert state.outcome
    if state.outcome.failed or state.outcome.result().status != TOO_MANY_REQUESTS:
        return RETRY_DELAY_STEP * state.attempt_number
    retry_after = state.outcome.result().headers.get("Retry-After", "")
    if retry_after.isdecimal():
        return min(int(retry_after), MAX_THROTTLE_DELAY)
    return min(MIN_THROTTLE_DELAY * 2.0 ** (state.attempt_number - 1), MAX_THROTTLE_DELAY)


def _release_connection(state: tenacity.RetryCallState) -> None:
    assert state.outcome
    if not state.outcome.failed:
        state.outcome.result().drain_conn()


def _get_last_result(state: tenacity.RetryCallState) -> object:
    assert state.outcome
    return state.outcome.result()
