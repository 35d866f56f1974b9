"""`remit tools`: list, search and call a profile's tools, with no model."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from remit.app import App
from remit.cli.asking import choose_approver, choose_asker
from remit.cli.display import show_notices
from remit.cli.options import json_option, mcp_config_option, profile_option, yes_option
from remit.cli.output import print_json, print_table, run_async, safe, warn
from remit.core.messages import Text
from remit.core.tool import Tool, ToolResult
from remit.profiles.resolved import Resolved


@click.group()
def tools() -> None:
    """List, search and call a profile's tools."""


@tools.command("list")
@profile_option
@mcp_config_option
@json_option
def list_tools(profile: str, mcp_configs: tuple[str, ...], as_json: bool) -> None:
    """List the tools that a profile grants."""
    _print_tools(resolve_now(App(mcp_configs=mcp_configs), profile).tools, as_json)


@tools.command()
@click.argument("query", nargs=-1, required=True)
@click.option("-n", "--limit", type=click.IntRange(1), default=10, show_default=True)
@profile_option
@mcp_config_option
@json_option
def search(
    query: tuple[str, ...], limit: int, profile: str, mcp_configs: tuple[str, ...], as_json: bool
) -> None:
    """Find the granted tools that best match a request."""
    from remit.search import search_tools

    app = App(mcp_configs=mcp_configs)
    granted = resolve_now(app, profile).tools
    cache, progress = app.settings.folders.cache, partial(click.echo, err=True)
    _print_tools(search_tools(granted, " ".join(query), limit, cache, progress), as_json)


@tools.command()
@click.argument("tool_id", metavar="ID")
@click.argument("arguments", metavar="[JSON]", default="{}")
@profile_option
@mcp_config_option
@yes_option
@json_option
def call(
    tool_id: str,
    arguments: str,
    profile: str,
    mcp_configs: tuple[str, ...],
    yes: bool,
    as_json: bool,
) -> int:
    """Call a tool through the gate. With `-` for JSON, read it from stdin.

    Exits with 1 if the tool fails, 2 on bad arguments, and 3 if the profile refuses the call.
    """
    if arguments == "-":
        arguments = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")

    async def invoke() -> ToolResult:
        app = App(mcp_configs=mcp_configs)
        opening = app.open(
            profile,
            approver=choose_approver(yes),
            asker=choose_asker(),
            emit=show_notices,
            menu=False,
            front="tools",
        )
        async with opening as session, session.running():
            warn(session.warnings)
            return await session.gate.invoke(tool_id, arguments)

    result = run_async(invoke())
    if as_json:
        print_json(
            {"content": result.content, "details": result.details, "is_error": result.is_error}
        )
    else:
        for part in result.content:
            image = "" if isinstance(part, Text) else f"[{part.media_type}; --json has its data]"
            text = safe(part.text).removesuffix("\n") if isinstance(part, Text) else image
            click.echo(text, err=result.is_error)
    if result.refusal:
        return 3
    return 2 if result.details == {"error": "arguments"} else int(result.is_error)


def resolve_now(app: App, profile: str) -> Resolved:
    """Resolve a profile, and show its warnings."""

    async def resolve() -> Resolved:
        async with app:
            return await app.resolve(profile)

    resolved = run_async(resolve())
    warn([*app.warnings, *resolved.warnings])
    return resolved


def _print_tools(found: Sequence[Tool], as_json: bool) -> None:
    if as_json:
        print_json([_describe(tool) for tool in found])
    else:
        rows = [(tool.id, ",".join(sorted(tool.effects)), tool.description) for tool in found]
        print_table(("ID", "EFFECTS", "DESCRIPTION"), rows)


def _describe(tool: Tool) -> dict[str, Any]:
    return {
        "id": tool.id,
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "effects": sorted(tool.effects),
    }
