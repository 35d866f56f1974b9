"""Read a provider's error: what it says, and whether trying again can help."""

import re
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

_OVERFLOW = (
    r"context[ _](length|window|size|limit|overflow)|request[ _](entity[ _])?too[ _]large"
    r"|(prompt|input|messages?|conversation)[ _]((is|are|was)[ _])?too[ _]long"
    r"|(maximum|max|range of) (allowed )?(prompt|input|model) length|max_prompt_tokens"
    r"|(prompt|input)[ _](tokens?|length)\b.{0,40}exceed|prompt exceeds max"
    r"|maximum number of tokens allowed|more than max tokens allowed|too many (input )?tokens"
    r"|exceeded model token limit|token limit exceeded|tokens_limit_reached"
    r"|reduce the (length of the (messages|prompt)|(input|prompt) length)"
    r"|`inputs` (tokens \+|must have less than)"
)
# Limits on tokens a minute use some of the same words.
_THROTTLED = r"rate[ _]limit|throttl|please wait"
# These come with status 429, but waiting does not cure them.
_NO_CREDIT = (
    r"insufficient_quota|billing_hard_limit|credit_balance_exhausted"
    r"|(spend|usage)_limit_(exceeded|reached)"
)
_PASSING = r"overloaded|rate_limit|server_error|api_error|timeout|unavailable"
# Gemini says how long to wait in the error, and in no header.
_GEMINI_DELAY = r"retrydelay\W+(\d+(?:\.\d+)?)s"
# A shorter key is a placeholder, such as "x", and hiding it would garble messages.
_SHORTEST_SECRET = 8
LONGEST_ERROR = 65_536


class Failure(Exception):
    """One attempt failed. With `about_content`, the same request less some part of it may work."""

    def __init__(
        self,
        message: str,
        *,
        retry: bool = False,
        wait: float | None = None,
        overflow: bool = False,
        about_content: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry = retry
        self.wait = wait
        self.overflow = overflow
        self.about_content = about_content


def stopped(reason: str, *, retry: bool = False) -> Failure:
    return Failure(f"the provider stopped the reply: {reason}", retry=retry)


def from_error(error: Any, status: int = 0, wait: float | None = None) -> Failure:
    """Judge an error object, which came as a response's body or, with no status, in a stream."""
    message, whole = _message(error) or "no reason given", str(error)[:LONGEST_ERROR].lower()
    if not status and isinstance(error, dict) and error.get("code") in range(400, 600):
        status = error["code"]
    if status:
        retry = status in (408, 409, 429) or (status >= 500 and status != 501)
    else:
        retry = bool(re.search(_PASSING, whole))
    if wait is None and (delay := re.search(_GEMINI_DELAY, whole)):
        wait = float(delay[1])
    throttled = status == 429 or re.search(_THROTTLED, whole)
    overflow = status == 413 or (not throttled and bool(re.search(_OVERFLOW, whole)))
    return Failure(
        f"HTTP {status}: {message}" if status else message,
        retry=retry and not re.search(_NO_CREDIT, whole),
        wait=wait,
        overflow=overflow,
        # OpenRouter answers an image that the model cannot take with 404, and llama.cpp with 500.
        about_content=status in (400, 404, 422, 500) if status else not retry,
    )


def from_response(status: int, body: bytes, header: Callable[[str], str | None]) -> Failure:
    try:
        error = msgspec.json.decode(body)
    except ValueError, RecursionError, msgspec.DecodeError:
        # A proxy's HTML page, usually.
        error = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace")).strip()
    wait = retry_after(header("retry-after"), header("retry-after-ms"))
    failure = from_error(error, status, wait)
    if (advice := header("x-should-retry")) in ("true", "false"):
        failure.retry = advice == "true"
    return failure


def _message(error: Any) -> str:
    if isinstance(error, list) and error:
        return _message(error[0])
    if isinstance(error, dict):
        # OpenRouter keeps the real cause under `metadata.raw`.
        found = [error.get(key) for key in ("error", "message", "detail")]
        if isinstance(metadata := error.get("metadata"), dict):
            found.append(metadata.get("raw"))
        if any(found):
            message = ": ".join(_message(part) for part in found if part)
            # OpenAI may name the field that it refuses here alone.
            field = error.get("param")
            is_news = field and isinstance(field, str) and field not in message
            return f"{message} ({field})" if is_news else message
    return str(error or "")


def retry_after(seconds_or_date: str | None, milliseconds: str | None) -> float | None:
    """Return the seconds that the `Retry-After` or `Retry-After-Ms` header asks for."""
    from email.utils import parsedate_to_datetime

    for value, scale in ((milliseconds, 0.001), (seconds_or_date, 1)):
        if value and re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * scale
    try:
        return max(0, parsedate_to_datetime(seconds_or_date or "").timestamp() - time.time())
    except ValueError, OverflowError:
        return None


def redact(text: str, secrets: Iterable[str | None]) -> str:
    for secret in secrets:
        if secret and len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[key]")
    return text
