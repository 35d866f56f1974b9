"""Find the first attempt of a request that an OpenAI client has resent.

The clients mark a resend, but send no key of their own. So a session's id starts with the digest of
its request, which identical requests share.
"""

import hashlib
import time
from collections.abc import Sequence

from msgspec.structs import replace
from starlette.requests import Request

from remit.core.messages import Entry, ToolMessage
from remit.server.attempts import final_answer
from remit.server.errors import HttpError
from remit.server.runner import Runner, RunRequest
from remit.tools.catalogue import FAMILY_OF, Catalogue

# The clients wait 10 minutes for an answer, and then at most 8 seconds before they resend.
_ATTEMPT_SECONDS = 15 * 60
_RESEND_SECONDS = 10
_MAX_ATTEMPTS = 32


async def placed(runner: Runner, request: Request, wanted: RunRequest) -> RunRequest:
    """Choose a request's session. Start its run at once, or another resend may choose the same."""
    key = request.headers.get("idempotency-key", "").encode()
    digest = hashlib.sha256(b"%b\n%b" % (key, await request.body())).hexdigest()[:8]
    fresh = replace(wanted, session_id=digest + wanted.session_id[8:])
    if request.headers.get("x-stainless-retry-count", "0") == "0":
        return fresh
    user, store, arrived = wanted.user, runner.app.store, time.time()
    latest = await store.sessions(user.name, workspace=runner.scope(user), limit=runner.limits.runs)
    attempts = [
        each.id
        for each in latest
        if each.id.startswith(digest) and arrived - each.updated < _ATTEMPT_SECONDS
    ]
    doubtful = None
    for attempt in attempts[:_MAX_ATTEMPTS]:
        resumed = replace(wanted, session_id=attempt, must_exist=True, resent=True)
        if key:
            return resumed
        # Only its end tells whether its client has left.
        async with store.hold(user.name, attempt):
            stored = await store.session(user.name, attempt)
            own = (await store.entries(user.name, attempt))[len(wanted.earlier) :]
        if _was_interrupted(own):
            if stored and not runner.is_running(user, attempt):
                return resumed
        elif stored and arrived - stored.updated < _RESEND_SECONDS and _had_effects(own):
            doubtful = attempt
    if doubtful:
        raise HttpError(
            409,
            f"An identical request has just run tools, in session {doubtful}. This resend may be "
            "that request or another, so it did not run. An `Idempotency-Key` header tells which.",
            {"x-should-retry": "false"},
        )
    return fresh


def _was_interrupted(entries: Sequence[Entry]) -> bool:
    """Its client left or its host died, so nobody got an answer or an error."""
    cause = getattr(entries[-1], "stopped", None) if entries else None
    return cause == "Cancelled." if cause else final_answer(entries) is None


def _had_effects(entries: Sequence[Entry]) -> bool:
    ran = {each.tool for each in entries if isinstance(each, ToolMessage) and not each.refused_by}
    return any(
        tool not in FAMILY_OF or Catalogue().load(tool).effects - {"read"} for tool in ran if tool
    )
