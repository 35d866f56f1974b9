"""`remit diff`, `undo` and `redo`: read and take back what runs changed in this folder."""

import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from remit.checkpoints.history import Checkpoints, Reverted, RunInfo
from remit.cli.options import json_option
from remit.cli.output import print_json, print_table, safe
from remit.cli.patches import print_patch, settings_here

MAX_FILES_SHOWN = 20


def _reverting[F: Callable[..., Any]](command: F) -> F:
    for option in (
        json_option,
        click.option("--skip", is_flag=True, help="Leave files that changed since, for good."),
        click.option("--force", is_flag=True, help="Also take files that changed since."),
        click.argument("session", required=False),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("session", required=False)
def diff(session: str | None) -> None:
    """Show what the last run changed, as a patch."""
    found = _checkpoints().diff(session, binary=not sys.stdout.isatty())
    print_patch(found.patch)
    _explain("Not in the patch", found.omitted)


@click.command()
@_reverting
@click.option("--list", "listing", is_flag=True, help="List the runs that changed files.")
def undo(session: str | None, force: bool, skip: bool, as_json: bool, listing: bool) -> int:
    """Take back the last run that changed files.

    Run it again for the one before. SESSION is a session's id, or a run's from --list.
    """
    if listing:
        _list(_checkpoints().runs(session), as_json)
        return 0
    _check(force, skip)
    return _report("undo", _checkpoints().undo(session, force=force, skip=skip), skip, as_json)


@click.command()
@_reverting
def redo(session: str | None, force: bool, skip: bool, as_json: bool) -> int:
    """Bring back what the last undo took."""
    _check(force, skip)
    return _report("redo", _checkpoints().redo(session, force=force, skip=skip), skip, as_json)


def _checkpoints() -> Checkpoints:
    return Checkpoints(Path.cwd(), settings_here())


def _check(force: bool, skip: bool) -> None:
    if force and skip:
        raise click.UsageError("Give --force or --skip, not both.")


def _list(runs: list[RunInfo], as_json: bool) -> None:
    if as_json:
        print_json(runs)
    elif runs:
        print_table(
            ["Run", "Changed", "Session", "State", "Files"],
            ([r.id, _when(r), r.session_id, _state(r), _some(r.files)] for r in runs),
        )
    else:
        click.echo("No run has changed files in this folder.", err=True)


def _report(command: str, outcome: Reverted, skip: bool, as_json: bool) -> int:
    run = outcome.run
    if as_json:
        print_json(outcome)
    else:
        verb = "Undid" if command == "undo" else "Redid"
        what = f"{'part of ' if outcome.conflicts else ''}the run of {_when(run)}"
        if outcome.restored:
            click.echo(safe(f"{verb} {what}, session {run.session_id}: {_some(outcome.restored)}"))
        else:
            click.echo(
                safe(f"Changed nothing for the run of {_when(run)}, session {run.session_id}.")
            )
        _explain("Left alone", outcome.conflicts)
        _explain("Cannot bring back", outcome.lost)
        _explain("Left in place, since no copy is kept", outcome.left)
        if outcome.conflicts and not skip:
            advice = f"`remit {command} --force` takes those too; `--skip` leaves them for good."
            click.echo(advice, err=True)
    return 1 if outcome.lost or (outcome.conflicts and not skip) else 0


def _explain(heading: str, reasons: dict[str, str]) -> None:
    for name, reason in reasons.items():
        # A name can hold a line break, which would let it pass for a line of Remit's own.
        click.echo(f"{heading}: {_name(name)} ({reason})", err=True)


def _name(name: str) -> str:
    return safe(name).replace("\n", "\\n")


def _some(names: list[str]) -> str:
    more = len(names) - MAX_FILES_SHOWN
    shown = ", ".join(map(_name, names[:MAX_FILES_SHOWN]))
    return f"{shown}, and {more:,} more" if more > 0 else shown


def _state(run: RunInfo) -> str:
    return "undone" if run.undone else "between runs" if run.between_runs else "done"


def _when(run: RunInfo) -> str:
    return f"{datetime.fromtimestamp(run.time):%Y-%m-%d %H:%M}"
