"""`remit run`: one prompt, or a chat."""

import os
import select
import stat
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from remit.app import App
from remit.cli.asking import choose_approver, choose_asker, read_line, somebody_is_there
from remit.cli.display import Display
from remit.cli.options import json_option, mcp_config_option, profile_option, was_given, yes_option
from remit.cli.output import print_json, run_async
from remit.core.errors import ConfigError
from remit.core.events import Emit, Event, Result, TextDelta
from remit.core.messages import Image
from remit.core.store import LOCAL_USER
from remit.engine.session import MAX_PROMPT_CHARACTERS, user_message

SILENT_STDIN_SECONDS = 1


@click.command()
@click.argument("words", metavar="[PROMPT]", nargs=-1)
@profile_option
@click.option("-m", "--model", metavar="MODEL", help="provider:name, such as ollama:qwen3.")
@click.option("--resume", metavar="ID", help="Go on with a stored session.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Resume this folder's last session.")
@click.option("--max-turns", type=click.IntRange(1), help="Stop after this many model replies.")
@click.option("--max-tokens", type=click.IntRange(1), help="Stop after this many tokens.")
@click.option(
    "--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Stop at this cost."
)
@click.option(
    "--output-schema",
    type=click.Path(exists=True, dir_okay=False),
    help="Print one JSON value that fits this JSON Schema file.",
)
@click.option(
    "--image",
    "image_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Attach a PNG, JPEG, GIF or WebP file. May be repeated.",
)
@click.option("--download", is_flag=True, help="With no model set, download the embedded one.")
@mcp_config_option
@yes_option
@json_option
def run(
    words: tuple[str, ...],
    profile: str,
    model: str | None,
    resume: str | None,
    latest: bool,
    max_turns: int | None,
    max_tokens: int | None,
    max_cost: float | None,
    output_schema: str | None,
    image_paths: tuple[str, ...],
    download: bool,
    mcp_configs: tuple[str, ...],
    yes: bool,
    as_json: bool,
) -> None:
    """Run an agent. With no prompt, chat. Piped input joins the prompt."""
    _refuse_mistyped_command(words, click.get_current_context().obj or ())
    if latest and resume:
        raise click.UsageError("Give --continue or --resume, not both.")
    app = App(mcp_configs=mcp_configs)
    chosen = profile if was_given("profile") else None
    if chosen:
        app.library.find(chosen)
    images = [_read_image(path) for path in image_paths]
    prompt = "\n\n".join(filter(None, (*words, _piped_input(bool(words)))))
    schema = _read_schema(output_schema) if output_schema else None
    chatting = not words and schema is None and sys.stdin.isatty()
    options: dict[str, Any] = {
        "front": "cli",
        "resume": resume,
        "max_turns": max_turns,
        "max_tokens": max_tokens,
        "max_cost": max_cost,
    }

    async def start() -> None:
        if not chatting:
            user_message(prompt, images)
        if latest:
            options["resume"] = await _latest_session(app)
        options["model"] = (
            model if latest or resume else await _settle_model(app, chosen, model, yes or download)
        )
        if chatting:
            from remit.cli.chat.main import chat

            return await chat(app, chosen, images, options, yes=yes, as_json=as_json)
        options.update(
            emit=print_json if as_json else _show_output() if output_schema else choose_display(),
            approver=choose_approver(yes),
            asker=choose_asker(),
        )
        async with app.converse(chosen, message=prompt, **options) as session:
            await session.send(prompt, images, output=schema)
        return None

    run_async(start())


async def _latest_session(app: App) -> str:
    async with app:
        for found in await app.store.sessions(LOCAL_USER, workspace=str(app.workspace), limit=1):
            return found.id
    raise ConfigError("No session has run in this folder, so there is none to continue.")


def _refuse_mistyped_command(words: Sequence[str], commands: Sequence[str]) -> None:
    """`commands` is empty when the user wrote `run`, and so meant a prompt."""
    first = words[0].strip().lower() if words else ""
    meant = _nearest_command(first, commands) if commands and first.isalpha() else None
    hint = f" Did you mean `remit {meant}`?" if meant else ""
    if len(words) > 1:
        raise click.UsageError(f"Put a command first, or the prompt in quotes.{hint}")
    if meant:
        problem = "must come before the options" if words[0] in commands else "is not a command"
        raise click.UsageError(
            f"'{words[0]}' {problem}.{hint} To send it as a prompt, use `remit run {words[0]}`."
        )


def _nearest_command(word: str, commands: Sequence[str]) -> str | None:
    from difflib import get_close_matches

    known = {name: name for name in commands} | {"help": "--help", "version": "--version"}
    # Two swapped letters in a short name score too low for difflib.
    swapped = [name for name in known if sorted(name) == sorted(word) and name[0] == word[0]]
    found = get_close_matches(word[:50], known, 1, 0.78) or swapped
    return known[found[0]] if found else None


def choose_display() -> Display:
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        return Display()
    from remit.cli.terminal import TerminalDisplay

    return TerminalDisplay()


def _show_output() -> Emit:
    """Show progress as usual, and keep stdout for the one value."""
    display = Display()

    def show(event: Event) -> None:
        if isinstance(event, Result) and event.status == "done":
            print_json(event.output)
        if not isinstance(event, TextDelta):
            display(event)

    return show


def _read_schema(path: str) -> dict[str, Any]:
    import json

    from remit.engine.output import OutputType
    from remit.profiles.files import read_config_file

    try:
        schema = json.loads(read_config_file(Path(path)))
        if not isinstance(schema, dict):
            raise ValueError("it must be a JSON object")
        return OutputType(schema).schema
    except (ValueError, RecursionError, ConfigError) as error:
        raise ConfigError(f"{path} is not a JSON Schema: {error}") from None


def _piped_input(has_prompt: bool) -> str:
    if sys.stdin.isatty():
        return ""
    # Some launchers leave a socket open as stdin, and never write to it.
    if has_prompt and stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode):
        return ""
    if not select.select([sys.stdin], [], [], SILENT_STDIN_SECONDS)[0]:
        click.echo("Waiting for input on stdin. Close it, or add `< /dev/null`.", err=True)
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


async def _settle_model(
    app: App, profile: str | None, model: str | None, may_download: bool
) -> str | None:
    """Fall back on the embedded model if it is installed. Naming a model allows its download."""
    from importlib.util import find_spec

    from remit.models import EMBEDDED_MODEL, download_needed
    from remit.profiles.profile import Profile

    found = app.library.find(profile or "default")
    named = model or app.default_model_name(found if isinstance(found, Profile) else None)
    if named is None and find_spec("mistralrs"):
        model = EMBEDDED_MODEL
        click.echo(f"No model or provider key is set, so this runs on {model}.", err=True)
    if download := download_needed(named or model or ""):
        click.echo(download, err=True)
        if not (named or may_download or await _agrees("Download it? [y/N] ")):
            raise ConfigError(
                "Nothing was downloaded. Allow it with --download, set a provider's key such as "
                "ANTHROPIC_API_KEY, or choose a model with -m."
            )
    return model


async def _agrees(question: str) -> bool:
    return somebody_is_there() and (await read_line(question) or "").lower() in ("y", "yes")
