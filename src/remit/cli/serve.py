"""`remit serve`: the HTTP host."""

import os
import secrets
from pathlib import Path
from typing import Any

import click

from remit.cli.options import mcp_config_option
from remit.cli.output import run_async, safe, warn
from remit.core.errors import ConfigError

_COUNT = click.IntRange(1)


@click.command()
@click.option(
    "-p",
    "--profile",
    "--agent-profile",
    "profiles",
    metavar="PROFILE",
    multiple=True,
    help="Serve only this name or path. May be repeated.",
)
@click.option("-m", "--model", metavar="MODEL", help="provider:name, for every profile.")
@click.option("--host", "address", default="127.0.0.1", show_default=True, help="Listen here.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--database",
    envvar="REMIT_DATABASE",
    show_envvar=True,
    help="A SQLite file, or postgresql://... for several replicas.",
)
@click.option(
    "--tokens",
    "tokens_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TOML file of users, with each one's token and profiles.",
)
@click.option("--workspaces", type=click.Path(file_okay=False), help="Holds those users' folders.")
@click.option("--allow-host", "hosts", metavar="NAME", multiple=True, help="Answer to this Host.")
@click.option("--allow-origin", "origins", metavar="URL", multiple=True, help="Let a site call.")
@click.option(
    "--allow-tool",
    "allow_tools",
    metavar="PATTERN",
    multiple=True,
    help="Let profiles such as `default` keep a desktop or process tool.",
)
@click.option("--max-body", "body_bytes", type=_COUNT, metavar="BYTES", help="For one request.")
@click.option("--rate", "requests_a_minute", type=_COUNT, help="Requests a minute for each user.")
@click.option("--max-runs", "runs", type=_COUNT, help="Runs at once.")
@click.option("--max-user-runs", "runs_a_user", type=_COUNT, help="Runs at once for each user.")
@click.option("--workers", type=_COUNT, help="Queued runs that a replica works on at once.")
@mcp_config_option
def serve(address: str, port: int, tokens_file: Path | None, **options: Any) -> None:
    """Host profiles over HTTP: a page, an API, an OpenAI-compatible API and MCP.

    Every request needs a token: REMIT_TOKEN, one from --tokens, or one that is made and printed.
    """
    from remit.server import Host, Limits  # noqa: I001  (it names a missing extra, so it is first)
    from remit.gateway.bearer import LOOPBACK, SAFE_TOKEN_LENGTH
    from remit.gateway.listener import base_url, bind, serve_http
    from remit.server.access import read_tokens

    given = os.environ.get("REMIT_TOKEN", "").strip()
    if 0 < len(given) < SAFE_TOKEN_LENGTH:
        problem = f"REMIT_TOKEN is easy to guess. Use {SAFE_TOKEN_LENGTH} or more characters."
        if address not in LOOPBACK:
            raise ConfigError(problem)
        warn([problem])
    made = None if given or tokens_file else secrets.token_urlsafe(32)
    chosen = {name: options.pop(name, None) for name in Limits.__struct_fields__}
    options["hosts"] += (address,)
    host = Host(
        token=made,
        tokens=read_tokens(tokens_file) if tokens_file else None,
        hide=[tokens_file] if tokens_file else [],
        limits=Limits(**{name: value for name, value in chosen.items() if value}),
        **options,
    )
    warn(host.app.warnings)
    if options["model"]:
        host.app.model(options["model"])
    elif not host.app.default_model_name():
        warn(["No model is set, so only MCP and profiles that name a model will work. See -m."])
    if address not in LOOPBACK:
        warn(["There is no TLS. Put a proxy in front, and name its address with --allow-host."])

    def announce() -> None:
        url = base_url(address, listener.getsockname()[1])
        lines = [f"Serving {', '.join(host.app.served.names)} at {url}"]
        lines += [f"Token: {made}", f"Open {url}/#token={made}"] if made else []
        click.echo(safe("\n".join(lines)), err=True)

    with bind(address, port) as listener:
        run_async(serve_http(host, host.lifespan(), listener, announce))
