"""`remit acp`: an agent for an editor."""

import os
import stat

import click

from remit.cli.display import receipt_warnings
from remit.cli.options import mcp_config_option, profile_option, was_given
from remit.cli.output import run_async
from remit.core.errors import ConfigError
from remit.profiles.library import is_path


@click.command()
@profile_option
@click.option("-m", "--model", metavar="MODEL", help="provider:name, such as ollama:qwen3.")
@mcp_config_option
def acp(profile: str, model: str | None, mcp_configs: tuple[str, ...]) -> None:
    """Serve a profile to an editor, over the Agent Client Protocol on stdio."""
    from remit.acp.agent import EditorAgent

    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        raise ConfigError("An editor starts `remit acp`, with pipes for its input and output.")
    # The editor names each session's folder, which need not be this one.
    chosen = os.path.abspath(os.path.expanduser(profile)) if is_path(profile) else profile
    agent = EditorAgent(
        chosen if was_given("profile") else None, model, mcp_configs, receipt_warnings
    )
    pipes = os.dup(0), os.dup(1)
    # Nothing else, such as a plugin's `print`, may touch the protocol's streams.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    run_async(agent.serve(*pipes))
