"""`remit audit`: read, check and export the record of what the gate decided."""

import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, get_args

import click

from remit.cli.options import json_option
from remit.cli.output import one_line, print_json, print_table, warn
from remit.cli.sessions import with_store
from remit.core.audit import AuditFilter, AuditRecord, Kind, Verdict, every_record
from remit.core.store import Store
from remit.core.tool import to_json

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LISTED = 50
_PROVES = (
    "No record was changed, removed or moved, unless every later hash was computed again. Anyone "
    "who can write the database can do that, or start a new one. To rule it out, keep the head "
    "somewhere else and give it to --head later. Nothing here shows what ran outside Remit."
)


class Moment(click.ParamType[float]):
    name = "when"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if ago := re.fullmatch(r"([0-9]{1,9})([smhdw])", value):
            return time.time() - int(ago[1]) * _SECONDS[ago[2]]
        if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?|0", value):
            return float(value)
        try:
            return datetime.fromisoformat(value).timestamp()
        except ValueError, OverflowError:
            self.fail("write an age such as 2h or 7d, or a time such as 2027-01-31T09:00.")


def _filters[F: Callable[..., Any]](command: F) -> F:
    options = [
        click.option("--since", type=Moment(), help="An age (30m, 2h, 7d), a date or a time."),
        click.option("--until", type=Moment(), help="Likewise."),
        click.option("--session", "session_id", metavar="ID", help="With its subagents."),
        click.option("--user", help="Only this user's. The default is everybody's."),
        click.option("--tool", metavar="PATTERN", help="Such as shell_exec or 'mcp::github::*'."),
        click.option("--decision", type=click.Choice(get_args(Verdict))),
        click.option("--kind", type=click.Choice(get_args(Kind))),
        click.option("--front", help="Such as cli, exec, gateway or subagent."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group()
def audit() -> None:
    """Read, check and export the record of every call."""


@audit.command("list")
@_filters
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    help=f"Only the last so many. The default is {_LISTED}, or all with --json.",
)
def list_records(user: str | None, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List records, the oldest first. With --json, one a line."""
    wanted = AuditFilter(**filters)
    if as_json and limit is None:
        with_store(lambda store: _print_all(store, user, wanted))
        return
    most = limit or _LISTED

    async def latest(store: Store) -> list[AuditRecord]:
        await _check_session(store, user, wanted)
        return await store.audit.records(user, wanted, limit=most + 1, newest_first=True)

    found = with_store(latest)
    shown = found[:most][::-1]
    if as_json:
        for record in shown:
            print_json(record)
    elif shown:
        headers = ("Time", "Session", "Front", "Profile", "Decision", "What", "Arguments")
        print_table(headers, map(_row, shown))
    else:
        click.echo("No records.", err=True)
    if len(found) > most and not as_json:
        click.echo(f"These are the last {most}. For more, use --limit.", err=True)


@audit.command()
@_filters
def export(user: str | None, as_json: bool, **filters: Any) -> None:
    """Print records as JSON Lines, the oldest first."""
    with_store(lambda store: _print_all(store, user, AuditFilter(**filters)))


@audit.command()
@click.option("--head", metavar="NUMBER:HASH", help="A head that an earlier run printed.")
@json_option
def verify(head: str | None, as_json: bool) -> int:
    """Check the hash chain. Exits with 1 if a record was changed, removed or moved."""
    found = with_store(lambda store: store.audit.verify(head))
    if as_json:
        print_json(found)
    elif found.problem:
        click.echo(f"The audit record is damaged. {found.problem}")
    else:
        lines = [f"The chain of {found.records:,} records is whole.", f"Head: {found.head}"]
        if found.expired:
            lines.append(f"{found.expired:,} earlier records have expired.")
        if found.erased:
            lines.append(f"{found.erased:,} are of deleted sessions, and have no arguments.")
        if head:
            lines.append(
                f"Up to record {head.partition(':')[0]}, it is as when you took your head."
            )
        click.echo("\n".join([*lines, "", click.wrap_text(_PROVES)]))
    return int(bool(found.problem))


async def _print_all(store: Store, user: str | None, wanted: AuditFilter) -> None:
    await _check_session(store, user, wanted)
    async for record in every_record(store.audit, user, wanted):
        print_json(record)


async def _check_session(store: Store, user: str | None, wanted: AuditFilter) -> None:
    """An empty list for a mistyped id could pass for a session that did nothing."""
    if (session_id := wanted.session_id) is None:
        return
    if not await store.audit.records(user, AuditFilter(session_id=session_id), limit=1):
        warn([f"The record has nothing of a session '{session_id[:80]}'."])


def _row(record: AuditRecord) -> tuple[str, ...]:
    decision: str = record.decision
    if record.decision == "refused":
        decision += f" ({record.rule})"
    elif record.approver:
        decision += f" by {record.approver}"
    what = record.tool.removeprefix("tool::")
    if record.kind != "call":
        what = f"[{record.kind}] {what}"
        decision = decision if record.kind in ("refusal", "approval", "connection") else ""
    arguments = "(deleted)" if record.salt is None else to_json(record.arguments).decode()
    when = f"{datetime.fromtimestamp(record.time):%Y-%m-%d %H:%M:%S}"
    about = record.session_id, record.front, record.profile
    return when, *about, decision, one_line(what, 40), arguments
