"""`remit run`: one prompt, or a chat."""

import os
import stat
import sys
from typing import Any

import click

from remit.app import App
from remit.app.conversation import MAX_PROMPT_CHARACTERS, converse, user_message
from remit.cli.asking import choose_approver, choose_asker, read_line, somebody_is_there
from remit.cli.display import choose_display
from remit.cli.options import json_option, mcp_config_option, profile_option, was_given, yes_option
from remit.cli.output import print_json, run_async
from remit.core.errors import ConfigError, did_you_mean
from remit.core.messages import Image


@click.command()
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@profile_option
@click.option("-m", "--model", metavar="MODEL", help="provider:name, such as ollama:qwen3.")
@click.option("--resume", metavar="ID", help="Go on with a stored session.")
@click.option("--max-turns", type=click.IntRange(1), help="Stop after this many model replies.")
@click.option(
    "--image",
    "image_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Attach a PNG, JPEG, GIF or WebP file. May be repeated.",
)
@mcp_config_option
@yes_option
@json_option
def run(
    words: tuple[str, ...],
    profile: str,
    model: str | None,
    resume: str | None,
    max_turns: int | None,
    image_paths: tuple[str, ...],
    mcp_configs: tuple[str, ...],
    yes: bool,
    as_json: bool,
) -> None:
    """Run an agent. With no prompt, chat. Piped input joins the prompt."""
    if len(words) > 1:
        from remit.cli.main import COMMANDS

        hint = "" if words[0] in COMMANDS else did_you_mean(words[0], COMMANDS)
        raise click.UsageError(f"Put a command first, or the prompt in quotes.{hint}")
    app = App(mcp_configs=mcp_configs)
    chosen = profile if was_given("profile") else None
    if chosen:
        app.library.find(chosen)
    images = [_read_image(path) for path in image_paths]
    prompt = "\n\n".join(filter(None, (*words, _piped_input(bool(words)))))
    chatting = not words and sys.stdin.isatty()
    options: dict[str, Any] = {
        "resume": resume,
        "max_turns": max_turns,
        "emit": print_json if as_json else choose_display(),
        "approver": choose_approver(yes),
        "asker": choose_asker(),
    }

    async def start() -> None:
        options["model"] = model if resume else await _settle_model(app, chosen, model, yes)
        if chatting:
            from remit.cli.chat import chat

            return await chat(app, chosen, images, options)
        user_message(prompt, images)
        async with converse(app, chosen, message=prompt, **options) as conversation:
            await conversation.send(prompt, images)
        return None

    run_async(start())


def _piped_input(has_prompt: bool) -> str:
    if sys.stdin.isatty():
        return ""
    # Some launchers leave a socket open as stdin, and never write to it.
    if has_prompt and stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode):
        return ""
    content = sys.stdin.buffer.read(MAX_PROMPT_CHARACTERS + 1)
    if len(content) > MAX_PROMPT_CHARACTERS:
        raise ConfigError(f"The piped input is over the limit of {MAX_PROMPT_CHARACTERS:,} bytes.")
    return content.decode(errors="replace").rstrip("\n")


def _read_image(path: str) -> Image:
    import mimetypes

    media_type = mimetypes.guess_type(path)[0] or ""
    if media_type not in ("image/png", "image/jpeg", "image/gif", "image/webp"):
        raise ConfigError(f"{path} is not a PNG, JPEG, GIF or WebP file.")
    if os.path.getsize(path) > 20 << 20:
        raise ConfigError(f"{path} is over the limit of 20 MiB.")
    with open(path, "rb") as file:
        return Image(file.read(), media_type)


async def _settle_model(app: App, profile: str | None, model: str | None, yes: bool) -> str | None:
    """Fall back on the embedded model if it is installed, and announce any download."""
    from importlib.util import find_spec

    from remit.models import EMBEDDED_MODEL, download_needed
    from remit.profiles.profile import Profile

    found = app.library.find(profile or "default")
    name = model or app.default_model_name(found if isinstance(found, Profile) else None)
    if name is None and find_spec("mistralrs"):
        name = model = EMBEDDED_MODEL
        click.echo(f"No model or provider key is set, so this runs on {name}.", err=True)
    if name and (download := download_needed(name)):
        click.echo(download, err=True)
        if not yes and somebody_is_there():
            answer = await read_line("Download it? [y/N] ")
            if (answer or "").lower() not in ("y", "yes"):
                raise ConfigError("Nothing was downloaded. Choose a model with -m.")
    return model
