"""What some sessions did, from their stored messages and from the audit record."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from remit.core.audit import AuditFilter, AuditRecord, every_record
from remit.core.errors import ConfigError, did_you_mean
from remit.core.messages import AssistantMessage, Entry, ToolMessage
from remit.core.store import LOCAL_USER, Store

_MAX_CHILDREN = 100_000


class Use(Struct, frozen=True):
    tool: str
    # `None` if they are not known.
    arguments: dict[str, Any] | None
    failed: bool = False


class Activity(Struct):
    """One session's. `records` holds its connections and changed files."""

    # What finds its profile again.
    reference: str = ""
    uses: list[Use] = []
    records: list[AuditRecord] = []
    children: list[Activity] = []
    # False if some of it ran with no audit record, or has lost its arguments there.
    recorded: bool = True
    # Another maker's agent, whose own tools ran as programs.
    launched: bool = False

    def with_descendants(self) -> Iterator[Activity]:
        yield self
        for child in self.children:
            yield from child.with_descendants()


async def read_activity(store: Store, session_id: str) -> Activity:
    records: dict[str, list[AuditRecord]] = {}
    async for record in every_record(store.audit, None, AuditFilter(session_id=session_id)):
        if record.kind != "deletion":
            records.setdefault(record.session_id, []).append(record)
    is_local = await store.session(LOCAL_USER, session_id)
    if session_id not in records and not is_local:
        hint = did_you_mean(session_id, [each.id for each in await store.sessions(LOCAL_USER)])
        hint = hint or " See `remit sessions list` and `remit audit list`."
        raise ConfigError(f"There is no session '{session_id}'.{hint}")
    user = LOCAL_USER if is_local else records[session_id][0].user
    return await _read(store, user, session_id, records)


async def _read(
    store: Store, user: str, session_id: str, records: dict[str, list[AuditRecord]]
) -> Activity:
    own = records.pop(session_id, [])
    activity = Activity(
        reference=own[-1].reference if own else "",
        uses=list(_recorded_uses(own)),
        records=[r for r in own if r.kind in ("connection", "files") and r.decision != "refused"],
        recorded=all(record.arguments is not None for record in own),
        launched=any(record.front == "launch" for record in own),
    )
    if stored := await store.session(user, session_id):
        # Messages have the arguments whole, and may be older than the record.
        uses = list(_stored_uses(await store.entries(user, session_id)))
        activity.recorded &= len(uses) <= sum(record.kind == "call" for record in own)
        activity.reference, activity.uses = stored.profile, uses
    below = [
        each.id for each in await store.sessions(user, parent_id=session_id, limit=_MAX_CHILDREN)
    ]
    below += [child for child, found in records.items() if found[0].parent_id == session_id]
    for child in dict.fromkeys(below):
        activity.children.append(await _read(store, user, child, records))
    return activity


def _recorded_uses(records: Sequence[AuditRecord]) -> Iterator[Use]:
    def key(record: AuditRecord) -> tuple[str, str, str]:
        return record.call_id, record.tool, repr(record.arguments)

    refused = Counter(key(record) for record in records if record.kind == "refusal")
    for record in records:
        # Tool search's own calls have a name and no id.
        if record.kind == "call" and record.decision != "refused" and "::" in record.tool:
            refused[key(record)] -= 1
            if refused[key(record)] < 0:
                yield Use(record.tool, record.arguments)


def _stored_uses(entries: Sequence[Entry]) -> Iterator[Use]:
    written: dict[str, tuple[str, str]] = {}
    for entry in entries:
        if isinstance(entry, AssistantMessage):
            written = {call.id: (call.name, call.arguments) for call in entry.calls}
        elif isinstance(entry, ToolMessage) and entry.tool and not entry.refused_by:
            name, text = written.get(entry.call_id, ("", "null"))
            yield Use(entry.tool, _arguments(name, text), entry.is_error)


def _arguments(name: str, text: str) -> dict[str, Any] | None:
    try:
        arguments: Any = msgspec.json.decode(text.strip() or "{}", type=dict[str, Any])
    except msgspec.DecodeError:
        return None
    # Under tool search, a call may be wrapped in another.
    if name.startswith("tool_call") and arguments.keys() <= {"name", "arguments"}:
        arguments = arguments.get("arguments") or {}
    if isinstance(arguments, str):
        return _arguments("", arguments)
    return arguments if isinstance(arguments, dict) else None
