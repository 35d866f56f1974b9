"""Decide recorded calls again, under two profiles. No tool and no hook runs."""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from remit.core.audit import CUT, MASK, AuditFilter, AuditLog, AuditRecord, every_record
from remit.core.errors import Refusal, ToolError
from remit.core.events import Outcome
from remit.core.tool import to_json
from remit.masking.masker import PREFIX
from remit.policy.decisions import Decider, Decision, decide_tool
from remit.profiles.resolved import Resolved

_ALLOWED = Decision("allow", "no rule stops it", "", "")


class Difference(Struct):
    # The first record with this difference, and how many have it.
    number: int
    session_id: str
    times: int
    # A tool's id, or "connection" or "files" for what a program did.
    tool: str
    arguments: Any
    before: Outcome
    after: Outcome
    # Of the stricter decision.
    reason: str
    rule: str
    source: str
    # False if the record has the arguments only masked or cut.
    exact: bool


class Replay(Struct):
    replayed: int = 0
    # Malformed calls, and those of deleted sessions or of tools that neither profile has.
    skipped: int = 0
    differences: list[Difference] = []


class _Judge:
    def __init__(self, resolved: Resolved) -> None:
        self.grant = resolved.grant
        self.tools = {name: tool for tool in resolved.tools for name in (tool.name, tool.id)}
        self._decider = Decider(self.grant)

    def decide(self, kind: str, name: str, arguments: Any, used: Collection[str]) -> Decision:
        if kind == "connection":
            return _checked(partial(self.grant.check_host, arguments["host"], arguments["port"]))
        if kind == "files":
            return _checked(
                partial(self.grant.check_write, self.grant.real_path(arguments["path"]))
            )
        if not (tool := self.tools.get(name)):
            return decide_tool(self.grant, name)
        return self._decider.decide(tool, tool.arguments.parse(copy.deepcopy(arguments)), used)


def _checked(check: Callable[[], None]) -> Decision:
    try:
        check()
    except Refusal as refusal:
        return Decision.of(refusal)
    return _ALLOWED


async def replay(log: AuditLog, wanted: AuditFilter, old: Resolved, new: Resolved) -> Replay:
    """Unless a session is named, take what ran under either profile's name."""
    judges, result = (_Judge(old), _Judge(new)), Replay()
    names = old.grant.profile, new.grant.profile
    found: dict[tuple[str, bytes, str, str], Difference] = {}
    roots: dict[str, str] = {}
    used: defaultdict[str, set[str]] = defaultdict(set)
    async for record in every_record(log, None, wanted):
        parent = roots.get(record.parent_id, record.parent_id)
        had = used[roots.setdefault(record.session_id, parent or record.session_id)]
        is_chosen = record.profile in names or record.session_id == wanted.session_id
        for arguments in _requests(record) if is_chosen else ():
            if not (decisions := _decide(judges, record, arguments, had)):
                result.skipped += 1
                continue
            result.replayed += 1
            before, after = decisions
            if before.outcome != after.outcome:
                tool, text = record.tool or record.kind, to_json(arguments)
                why = max(decisions, key=lambda each: ("allow", "ask", "deny").index(each.outcome))
                first = Difference(
                    *(record.number, record.session_id, 0, tool, arguments),
                    *(before.outcome, after.outcome, why.reason, why.rule, why.source),
                    exact=not any(mark in text for mark in (CUT.encode(), MASK.encode(), PREFIX)),
                )
                found.setdefault((tool, text, before.outcome, after.outcome), first).times += 1
        if record.kind == "call" and record.decision != "refused":
            had.add(record.tool)
    result.differences = list(found.values())
    return result


def _requests(record: AuditRecord) -> Iterator[Any]:
    if record.kind in ("call", "connection"):
        yield record.arguments
    # What a file tool changed is replayed as its call.
    elif record.kind == "files" and not record.source and record.arguments:
        yield from ({"path": path} for path in record.arguments.get("paths", ()))


def _decide(
    judges: tuple[_Judge, _Judge], record: AuditRecord, arguments: Any, used: Collection[str]
) -> list[Decision]:
    known = record.kind != "call" or any(record.tool in judge.tools for judge in judges)
    if not known or not isinstance(arguments, dict):
        return []
    try:
        return [judge.decide(record.kind, record.tool, arguments, used) for judge in judges]
    except ToolError:
        return []
