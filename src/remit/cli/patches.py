"""Print a patch, and find the settings for commands that repair a workspace."""

import os
import sys
from pathlib import Path

import click

from remit.app.config import load_settings
from remit.cli.output import safe
from remit.core.errors import ConfigError
from remit.core.folders import default_folders
from remit.core.settings import Settings
from remit.profiles.trust import Trust

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def print_patch(patch: bytes) -> None:
    """A pipe gets the very bytes. A terminal gets text, in which no control code acts."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch)
        return
    for line in patch.decode(errors="backslashreplace").split("\n")[:-1]:
        click.secho(safe(line), fg=_COLOURS.get(line[:1]), bold=line.startswith("diff ") or None)


def settings_here() -> Settings:
    """No plugin is loaded. The project's config may be the very file to put back, so if it
    cannot be used, the user's alone counts."""
    folders, workspace = default_folders(), Path.cwd()
    trust = Trust(workspace, folders.data)
    try:
        return load_settings(workspace, folders, trust, [])
    except ConfigError:
        return load_settings(Path(os.devnull), folders, trust, [])
