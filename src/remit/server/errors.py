"""Errors as HTTP answers. Every one has the shape that OpenAI's clients read."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from remit.core.errors import ConfigError, ModelError, RemitError, UnknownProfile
from remit.core.store import StoreError
from remit.core.tool import to_json
from remit.server.shapes import Failure, Problem

logger = logging.getLogger("remit.server")
_STATUSES = ((UnknownProfile, 404), (ConfigError, 400), (ModelError, 502), (StoreError, 503))


class HttpError(RemitError):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def json_response(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(to_json(value), status, headers, "application/json")


def _is_fault(error: Exception) -> bool:
    """An error that wraps another quotes it, as when a dynamic profile raises."""
    return not isinstance(error, RemitError) or error.__cause__ is not None


def status_of(error: Exception) -> int:
    if isinstance(error, HttpError):
        return error.status
    if isinstance(error, HTTPException):
        return error.status_code
    other = 500 if _is_fault(error) else 422
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), other)


def describe(error: Exception) -> str:
    """A fault's own text may hold anything, so it goes to the log alone."""
    if isinstance(error, HTTPException):
        return error.detail
    if isinstance(error, HttpError) or not _is_fault(error):
        return str(error).encode(errors="replace").decode()
    logger.error("A request failed", exc_info=error)
    return "The server failed. Its log has the cause."


def failure(error: Exception) -> Failure:
    problem = Problem(describe(error), HTTPStatus(status_of(error)).name.lower())
    if isinstance(error, RemitError) and error.result:
        return Failure(problem, error.result.session_id, error.result.receipt)
    return Failure(problem)


def error_response(error: Exception) -> Response:
    body, headers = failure(error), dict(getattr(error, "headers", None) or {})
    status = status_of(error)
    if body.session_id or status == 500:
        # Tools may have run, and OpenAI's clients would otherwise send the request again.
        headers["x-should-retry"] = "false"
    return json_response(body, status, headers)
