"""`remit apply`: apply the patch that an isolated subagent left."""

import os
import tempfile
from datetime import datetime
from pathlib import Path

import click

from remit.app import App
from remit.cli.asking import choose_approver
from remit.cli.display import show_notices
from remit.cli.output import print_table, run_async, safe
from remit.cli.patches import print_patch, settings_here
from remit.context.session import CallContext
from remit.core.errors import Refusal, ToolError
from remit.core.store import LOCAL_USER
from remit.core.tool import Needs, ToolResult, tool
from remit.profiles.profile import Profile
from remit.subagents.ledger import Ledger
from remit.subagents.patches import Patches, names_in


@click.command()
@click.argument("patch_id", metavar="[PATCH]", required=False)
@click.option("--show", is_flag=True, help="Print the patch, and change nothing.")
@click.option("--discard", is_flag=True, help="Delete the patch.")
@click.option("--again", is_flag=True, help="Apply it though it has been applied before.")
def apply(patch_id: str | None, show: bool, discard: bool, again: bool) -> None:
    """Apply a subagent's stored patch, or list them."""
    patches = Patches(settings_here(), os.getcwd(), LOCAL_USER)
    if show + discard + again > bool(patch_id):
        raise click.UsageError("Give a PATCH, with at most one of --show, --discard and --again.")
    if patch_id is None:
        _list(patches)
    elif show:
        print_patch(os.fsencode(patches.read(patch_id)))
    elif discard:
        patches.discard(patches.find(patch_id).id)
        click.echo(f"Discarded {patch_id}.")
    else:
        with (
            patches.applying(patch_id, again=again) as patch,
            tempfile.TemporaryDirectory() as temp,
        ):
            run_async(_apply(Ledger(Path(temp, "ledger"), Path.cwd()), patch_id, patch))
            patches.mark_applied(patch_id)
        click.echo(safe(f"Applied {patch_id}: {', '.join(names_in(patch))}"))


async def _apply(ledger: Ledger, patch_id: str, patch: str) -> None:
    """An agent wrote the patch, so it goes through the gate, which also makes it a run to undo."""
    files = [os.path.abspath(name) for name in ledger.files_of(patch)]

    @tool(effects={"write"}, timeout=None, needs=lambda _: Needs(writes=files))
    def apply_stored_patch(patch_id: str, context: CallContext) -> str:
        """Apply a subagent's patch."""
        ledger.apply(patch)
        context.changed(*files)
        return "Applied."

    profile = Profile("apply", tools=[apply_stored_patch.id])
    app = App(extensions=[apply_stored_patch])
    opening = app.open(
        profile, approver=choose_approver(False), emit=show_notices, menu=False, front="cli"
    )
    async with opening as session, session.running():
        result: ToolResult = await session.gate.invoke(
            apply_stored_patch.id, {"patch_id": patch_id}
        )
    if refused := result.refusal:
        raise Refusal(refused.reason, refused.rule, refused.source)
    if result.is_error:
        raise ToolError(f"The patch was not applied, and is still stored. {result.text}")


def _list(patches: Patches) -> None:
    rows = [
        [
            patch.id,
            f"{datetime.fromtimestamp(patch.time):%Y-%m-%d %H:%M}",
            patch.agent_id,
            ", ".join(names_in(patches.read(patch.id))),
        ]
        for patch in patches.all()
        if not patch.applied
    ]
    if rows:
        print_table(["Patch", "Made", "Subagent", "Files"], rows)
    else:
        click.echo("No patch is waiting in this folder.", err=True)
