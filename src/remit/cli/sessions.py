"""`remit sessions`: list, show and delete stored sessions."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from datetime import datetime
from typing import Any

import click
import msgspec

from remit.app.wiring import App
from remit.checkpoints.history import Checkpoints
from remit.cli.options import json_option
from remit.cli.output import print_json, print_table, run_async, safe
from remit.cli.patches import settings_here
from remit.core.audit import AuditFilter
from remit.core.errors import ConfigError, RemitError, did_you_mean
from remit.core.messages import AssistantMessage, Entry, Summary, Text, ToolMessage
from remit.core.store import LOCAL_USER, SessionInfo, Store
from remit.core.truncate import truncate

_RESULT_SHOWN = 1000
_RUNNING_SECONDS = 2


@click.group()
def sessions() -> None:
    """List, show and delete stored sessions."""


@sessions.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Every workspace's, not only this one's.")
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True)
@click.option("--offset", type=click.IntRange(min=0), default=0, help="Skip this many.")
@json_option
def list_sessions(everywhere: bool, limit: int, offset: int, as_json: bool) -> None:
    """List sessions, the last changed first."""
    folder = None if everywhere else os.getcwd()
    found = with_store(
        lambda store: store.sessions(LOCAL_USER, workspace=folder, limit=limit + 1, offset=offset)
    )
    if as_json:
        print_json([_fields(session) for session in found[:limit]])
    elif found:
        headers = ["Id", "Changed", "Profile", "Title", "Workspace"][: 4 + everywhere]
        rows = [
            [s.id, _when(s.updated), s.profile, " ".join(s.title.split()), s.workspace]
            for s in found[:limit]
        ]
        print_table(headers, [row[: len(headers)] for row in rows])
    else:
        elsewhere = "" if everywhere else " in this folder. --all lists those of every folder"
        click.echo(f"No sessions{elsewhere}.", err=True)
    if len(found) > limit:
        click.echo(f"For more, use --offset {offset + limit}.", err=True)


@sessions.command()
@click.argument("session_id")
@click.option("--full", is_flag=True, help="Do not shorten tool calls and results.")
@json_option
def show(session_id: str, full: bool, as_json: bool) -> None:
    """Print a session's messages."""

    async def load(store: Store) -> tuple[SessionInfo, Sequence[Entry], list[SessionInfo]]:
        session = await _find(store, session_id)
        children = await store.sessions(LOCAL_USER, parent_id=session_id, limit=100_000)
        return session, await store.entries(LOCAL_USER, session_id), children

    session, entries, children = with_store(load)
    if as_json:
        stored = {"entries": entries, "children": [child.id for child in children]}
        print_json(_fields(session) | msgspec.to_builtins(stored))
        return
    lines = [
        f"Session {session.id}, in {session.workspace}",
        f"Profile {session.profile}, model {session.model}, started {_when(session.created)}",
        *(f"Subagent {child.id}, profile {child.profile}" for child in children),
    ]
    for entry in entries:
        for heading, text, is_tool in _blocks(entry):
            if is_tool and not full:
                text = truncate(text, _RESULT_SHOWN, "--full shows it all.")
            # Indented, so that no message can pass for another's heading.
            lines += ["", " ".join(heading.split()), "  " + text.replace("\n", "\n  ")]
    click.echo(safe("\n".join(lines)))


@sessions.command()
@click.argument("session_ids", nargs=-1, required=True)
@json_option
def delete(session_ids: tuple[str, ...], as_json: bool) -> None:
    """Delete sessions, their subagents' sessions, their checkpoints and their audited arguments."""
    wanted = list(dict.fromkeys(session_ids))

    workspaces = {}

    async def remove(store: Store) -> None:
        async with AsyncExitStack() as holds:
            for session_id in wanted:
                # A session with no model, such as a gateway's, is only in the audit record.
                recorded = AuditFilter(session_id=session_id, kind="call")
                last = await store.audit.records(LOCAL_USER, recorded, limit=1, newest_first=True)
                if not last or last[0].arguments is None:
                    workspaces[session_id] = (await _find(store, session_id)).workspace
                else:
                    workspaces[session_id] = last[0].workspace
                try:
                    async with asyncio.timeout(_RUNNING_SECONDS):
                        await holds.enter_async_context(store.hold(LOCAL_USER, session_id))
                except TimeoutError:
                    message = f"Session {safe(session_id)} is running. Nothing was deleted."
                    raise RemitError(message) from None
            for session_id in wanted:
                await store.delete_session(LOCAL_USER, session_id)

    with_store(remove)
    for session_id, workspace in workspaces.items():
        Checkpoints(workspace, settings_here(), LOCAL_USER).forget(session_id)
    if as_json:
        print_json({"deleted": wanted})
    else:
        click.echo(safe(f"Deleted {', '.join(wanted)}."))


def with_store[T](work: Callable[[Store], Awaitable[T]]) -> T:
    async def run() -> T:
        async with App() as app:
            return await work(app.store)

    return run_async(run())


async def _find(store: Store, session_id: str) -> SessionInfo:
    if session := await store.session(LOCAL_USER, session_id):
        return session
    hint = did_you_mean(session_id, [s.id for s in await store.sessions(LOCAL_USER, limit=500)])
    hint = hint or " `remit sessions list --all` gives the ids."
    raise ConfigError(f"There is no session '{safe(session_id[:80])}'.{hint}")


def _fields(session: SessionInfo) -> dict[str, Any]:
    fields = msgspec.structs.asdict(session)
    del fields["limits"]
    return fields


def _when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"


def _blocks(entry: Entry) -> Iterator[tuple[str, str, bool]]:
    """Yield each heading of an entry, its text, and whether that went to or came from a tool."""
    if isinstance(entry, Summary):
        yield "summary", entry.text, False
    elif isinstance(entry, AssistantMessage):
        if entry.text:
            yield "assistant", entry.text, False
        if entry.stopped:
            yield "stopped", entry.stopped, False
        for call in entry.calls:
            yield f"call {call.name}", call.arguments, True
    else:
        text = "\n".join(
            part.text if isinstance(part, Text) else f"[{part.media_type}, {len(part.data)} bytes]"
            for part in entry.content
        )
        if isinstance(entry, ToolMessage):
            outcome = "refused" if entry.refused_by else "error" if entry.is_error else "result"
            yield f"{outcome} {entry.name}", text, True
        else:
            yield "user", text, False
