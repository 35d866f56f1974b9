"""Run one child to its end. A child in its own process runs this same code."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Struct

from remit.core.errors import BadArguments, RemitError
from remit.core.events import Approval, Emit, Question
from remit.core.protocols import Model
from remit.core.signature import SchemaArguments, TypedArguments
from remit.profiles.resolved import Resolved
from remit.subagents.opener import Opener

ATTEMPTS_AT_OUTPUT = 3


class Job(Struct, frozen=True, kw_only=True):
    prompt: str
    user: str
    session_id: str
    parent_id: str | None
    can_approve: bool
    can_ask: bool
    # The JSON Schema that the answer must fit.
    schema: dict[str, Any] | None = None
    context: dict[str, Any] = {}


class ParentLink(Struct):
    """A child's ties to its parent."""

    emit: Emit
    ask: Callable[[Approval | Question], Awaitable[Any]]
    inbox: list[str]


async def run_job(
    app: Opener, resolved: Resolved, model: str | Model, job: Job, parent: ParentLink
) -> str:
    prompt = job.prompt
    if job.schema:
        schema = msgspec.json.encode(job.schema).decode()
        prompt += f"\n\nGive your final answer as JSON alone, fitting this schema: {schema}"
    opening = app.converse(
        resolved,
        model=model,
        message=job.prompt,
        user=job.user,
        session_id=job.session_id,
        parent_id=job.parent_id,
        context=job.context,
        workspace=resolved.grant.workspace,
        emit=parent.emit,
        approver=parent.ask if job.can_approve else None,
        asker=parent.ask if job.can_ask else None,
    )
    async with opening as session:
        session.loop.inbox = parent.inbox
        for _ in range(ATTEMPTS_AT_OUTPUT):
            text = (await session.send(prompt)).text
            if not (problem := job.schema and _misfit(text, job.schema)):
                return text
            prompt = f"That answer does not fit the schema: {problem}. Answer with the JSON alone."
    raise RemitError(f"The answer does not fit the result type: {problem}")


class OutputType:
    """Any type that a tool's parameter can have."""

    def __init__(self, kind: Any) -> None:
        def output(result: Any) -> None: ...

        output.__annotations__["result"] = kind
        self._arguments = TypedArguments(output)
        whole = self._arguments.schema
        definitions = {"$defs": whole["$defs"]} if "$defs" in whole else {}
        self.schema: dict[str, Any] = whole["properties"]["result"] | definitions

    def parse(self, text: str) -> Any:
        return self._arguments.parse({"result": _decode(text)})["result"]


def _misfit(text: str, schema: dict[str, Any]) -> str:
    try:
        SchemaArguments(schema).check(_decode(text))
    except BadArguments as error:
        return str(error)
    return ""


def _decode(text: str) -> Any:
    """Models often put JSON in a code fence, with a sentence around it."""
    fenced = re.search(r"^```(?:json)?\n(.*?)^```", text, re.S | re.M)
    try:
        return msgspec.json.decode(fenced[1] if fenced else text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadArguments(str(error)) from None
