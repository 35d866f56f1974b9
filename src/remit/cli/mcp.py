"""`remit mcp`: serve a profile to MCP clients, and look after the servers behind it."""

import asyncio
import logging
import os
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from remit.app import App
from remit.app.config import PROJECT_MCP_FILES
from remit.cli.asking import choose_approver, somebody_is_there
from remit.cli.options import json_option, mcp_config_option, profile_option, was_given, yes_option
from remit.cli.output import print_json, print_table, run_async, safe, warn
from remit.core.errors import ConfigError, RemitError
from remit.core.protocols import Approver
from remit.gateway.clients import CLIENTS, config_entry
from remit.mcp_client.config import TOKEN_VARIABLE
from remit.mcp_client.config_file import read_entries
from remit.mcp_client.pins import PROJECT_PINS, Change, write_project_pins
from remit.mcp_client.servers import require_sdk
from remit.mcp_client.source import MakeSandbox
from remit.profiles.profile import Profile

_workspace_option = click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Start in this folder, not the current one.",
)
_http_option = click.option("--http", is_flag=True, help="Use Streamable HTTP, not stdio.")
_host_option = click.option("--host", default="127.0.0.1", show_default=True, help="For --http.")
_port_option = click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="For --http."
)


@click.group(invoke_without_command=True)
@profile_option
@mcp_config_option
@yes_option
@_workspace_option
@_http_option
@_host_option
@_port_option
@click.pass_context
def mcp(
    context: click.Context,
    profile: str,
    mcp_configs: tuple[str, ...],
    yes: bool,
    workspace: str | None,
    http: bool,
    host: str,
    port: int,
) -> None:
    """Serve a profile's tools to an MCP client. It cannot restrict the client's own tools."""
    given = [option.opts[0] for option in context.command.params if was_given(option.name or "")]
    if context.invoked_subcommand:
        if given:
            raise click.UsageError(f"Put {given[0]} after `{context.invoked_subcommand}`.")
        return
    if not http and {"--host", "--port"} & set(given):
        raise click.UsageError("--host and --port need --http.")
    require_sdk()
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("remit: %(message)s"))
    logging.getLogger("remit.gateway").addHandler(handler)
    approver = choose_approver(yes=True) if yes else None
    if http:
        run_async(_serve_http(_enter(workspace, mcp_configs), profile, approver, host, port))
    else:
        run_async(_serve_stdio(workspace, mcp_configs, profile, approver))


def _enter(workspace: str | None, mcp_configs: tuple[str, ...]) -> App:
    """Users' own tools expect to run in the workspace."""
    files = [os.path.abspath(file) for file in mcp_configs]
    if workspace:
        os.chdir(workspace)
    return App(mcp_configs=files)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))


async def _serve_stdio(
    workspace: str | None, mcp_configs: tuple[str, ...], profile: str, approver: Approver | None
) -> None:
    from remit.gateway.handlers import GatewayOptions, Handlers
    from remit.gateway.stdio import claim_stdio, serve_stdio

    streams = claim_stdio()
    app = _enter(workspace, mcp_configs)
    async with Handlers.open(app, profile, GatewayOptions(approver=approver)) as handlers:
        if os.isatty(streams[0]):
            click.echo("Waiting for an MCP client on stdin. See `remit mcp config`.", err=True)
        await serve_stdio(handlers, streams)


async def _serve_http(
    app: App, profile: str, approver: Approver | None, host: str, port: int
) -> None:
    from remit.gateway.bearer import bearer_token, guarded
    from remit.gateway.handlers import GatewayOptions
    from remit.gateway.http import HttpGateway
    from remit.gateway.listener import base_url, bind, serve_http

    token, place = bearer_token(app.settings.folders.data)
    # Read once, so that no later edit of the file changes what is served.
    found = app.library.find(profile)
    with bind(host, port) as listener:
        async with app:
            await app.resolve(found)
            gateway = HttpGateway(app, GatewayOptions(approver=approver))
            url = f"{base_url(host, listener.getsockname()[1])}/mcp"
            news = safe(f"Serving '{profile}' at {url} (token: {place})")
            announce = partial(click.echo, news, err=True)
            await serve_http(guarded(gateway, found, token), gateway.run(), listener, announce)


@mcp.command()
@click.argument("client", type=click.Choice(list(CLIENTS)))
@profile_option
@mcp_config_option
@_workspace_option
@_http_option
@_host_option
@_port_option
def config(
    client: str,
    profile: str,
    mcp_configs: tuple[str, ...],
    workspace: str | None,
    http: bool,
    host: str,
    port: int,
) -> None:
    """Print the entry that adds the gateway to a client."""
    files = [os.path.abspath(file) for file in mcp_configs]
    # Fail here, since a client would only say that the server did not start.
    require_sdk()
    from remit.gateway.listener import base_url

    app = _enter(workspace, mcp_configs)
    app.library.find(profile)
    for path in app.mcp_files:
        read_entries(path)
    # Clients start servers in any folder, and desktop ones with a short PATH.
    options = ["-p", profile, "--workspace", os.getcwd()]
    for file in files:
        options += ["--mcp-config", file]
    argv = [sys.executable, "-P", "-m", "remit", "mcp", *options]
    click.echo(config_entry(client, "remit", argv, f"{base_url(host, port)}/mcp" if http else None))
    click.echo(f"Add this to {CLIENTS[client]}.", err=True)
    if CLIENTS[client].startswith(PROJECT_MCP_FILES):
        click.echo("Remit reads that file too, so run `remit trust` after the change.", err=True)
    if http:
        start = shlex.join(["remit", "mcp", *options, "--http", f"--host={host}", f"--port={port}"])
        click.echo(safe(f"Give the client {TOKEN_VARIABLE}, and run:\n  {start}"), err=True)


@mcp.command()
@mcp_config_option
@json_option
@click.option("--refresh", is_flag=True, help="Ask the servers again, and update the cache.")
def servers(mcp_configs: tuple[str, ...], as_json: bool, refresh: bool) -> None:
    """List the configured MCP servers, with their tools or what is wrong."""
    app = App(mcp_configs=mcp_configs)
    rows = run_async(_describe(app, app.mcp_servers.servers, refresh))
    if as_json:
        print_json(rows)
    elif rows:
        counts = [[row["name"], "failed" if row["error"] else len(row["tools"])] for row in rows]
        print_table(["Server", "Tools"], counts)
        warn(row["error"] for row in rows if row["error"])
        if held := sum(len(row["held"]) for row in rows):
            warn([f"Tools held back: {held}. `remit mcp accept` shows the difference."])
    else:
        click.echo("No MCP servers are configured. Name a file with --mcp-config.")
    if any(row["error"] for row in rows):
        sys.exit(1)


async def _describe(app: App, names: Sequence[str], refresh: bool) -> list[dict[str, Any]]:
    async def describe(name: str, sandbox: MakeSandbox) -> dict[str, Any]:
        try:
            tools = await app.mcp_servers.tools(name, sandbox, refresh=refresh)
        except RemitError as error:
            return {"name": name, "tools": [], "held": [], "error": str(error)}
        held = [tool.id for tool in tools if tool.change]
        return {"name": name, "tools": [tool.id for tool in tools], "held": held, "error": None}

    require_sdk()
    warn(app.warnings)
    confined = Profile("servers", tools=[], behavior={"read_only": True})
    async with app.open(confined, menu=False) as session:
        sandbox = partial(session.services.sandbox, session)
        return await asyncio.gather(*(describe(name, sandbox) for name in names))


@mcp.command()
@click.argument("names", metavar="[SERVER]...", nargs=-1)
@mcp_config_option
@click.option("-y", "--yes", is_flag=True, help="Accept without asking.")
@click.option("--save", is_flag=True, help=f"Write the accepted tools to {PROJECT_PINS}, for CI.")
def accept(names: tuple[str, ...], mcp_configs: tuple[str, ...], yes: bool, save: bool) -> None:
    """Show how servers' tools have changed, and accept the difference."""
    app = App(mcp_configs=mcp_configs)
    # Saving some servers keeps the file's entries for the rest.
    others = app.mcp_servers.project_pins if save and names else {}
    if others is None:
        raise ConfigError(f"{PROJECT_PINS} is new or changed. Read it and run `remit trust`.")
    rows = run_async(_describe(app, names or app.mcp_servers.servers, refresh=True))
    warn(row["error"] for row in rows if row["error"])
    pins = {row["name"]: app.mcp_servers.pins(row["name"]) for row in rows if not row["error"]}
    changes = {name: each.pending() for name, each in pins.items()}
    for name, found in changes.items():
        for change in found:
            _show(name, change)
    if count := sum(map(len, changes.values())):
        if not (yes or somebody_is_there()):
            raise RemitError("Nothing was accepted, as nobody is there to ask. Add --yes.")
        if not (yes or click.confirm("Accept these?", err=True)):
            raise RemitError("Nothing was accepted.")
        for name, found in changes.items():
            if found:
                pins[name].accept([change.after for change in found])
        click.echo(f"Tools accepted: {count}.")
    if any(row["error"] for row in rows):
        sys.exit(1)
    if not count:
        click.echo("No tool is held back.")
    if save:
        latest = {name: list(each.latest().values()) for name, each in pins.items()}
        write_project_pins(app.workspace, {**others, **latest})
        click.echo(f"Wrote {PROJECT_PINS}. It counts wherever `remit trust` has been run on it.")


def _show(server: str, change: Change) -> None:
    what = "has changed" if change.before else "is new"
    click.secho(safe(f"mcp::{server}::{change.after.name} {what}:"), bold=True)
    for line in change.diff():
        click.secho(line, fg={"+": "green", "-": "red"}.get(line[0]))


@mcp.command()
@click.argument("server")
@mcp_config_option
def login(server: str, mcp_configs: tuple[str, ...]) -> None:
    """Sign in to a remote MCP server, in the browser."""
    _set_signed_in(True, server, mcp_configs)
    click.echo(safe(f"Signed in to {server}."))


@mcp.command()
@click.argument("server")
@mcp_config_option
def logout(server: str, mcp_configs: tuple[str, ...]) -> None:
    """Revoke and forget a remote MCP server's tokens."""
    _set_signed_in(False, server, mcp_configs)
    click.echo(safe(f"Signed out of {server}."))


def _set_signed_in(signed_in: bool, server: str, mcp_configs: tuple[str, ...]) -> None:
    require_sdk()
    from remit.mcp_client.oauth import sign_in, sign_out

    app = App(mcp_configs=mcp_configs)
    entry = app.mcp_servers.server(server)
    run_async(sign_in(entry, app.settings) if signed_in else sign_out(entry, app.settings))
