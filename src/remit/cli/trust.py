"""`remit trust`: trust the project's files as they are now."""

import os
from pathlib import Path

import click

from remit.app.config import PROJECT_CONFIG, PROJECT_MCP_FILES, project_plugins
from remit.cli.output import safe
from remit.core.folders import default_folders
from remit.mcp_client.pins import PROJECT_PINS
from remit.profiles.library import Library


@click.command()
@click.option("--revoke", is_flag=True, help="Trust none of this project's files.")
def trust(revoke: bool) -> None:
    """Trust this project's profiles, config, plugins and MCP servers.

    They can run programs as you, so read them first. A new or changed file is untrusted again.
    """
    workspace, folders = Path.cwd(), default_folders()
    library = Library(workspace, folders)
    if revoke:
        library.trust.record([])
        click.echo("No file of this project is trusted now.")
        return
    files = library.project_files()
    files += [workspace / name for name in (PROJECT_CONFIG, *PROJECT_MCP_FILES, PROJECT_PINS)]
    files = [path for path in (*files, *project_plugins(workspace, folders)) if path.is_file()]
    library.trust.record(files)
    for path in files:
        click.echo(f"Trusted {safe(os.path.relpath(path, workspace))}")
    if not files:
        click.echo("This project has no profile, config or MCP file to trust.")
