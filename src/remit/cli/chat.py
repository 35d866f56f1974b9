"""The interactive chat. Ctrl-C stops a run and keeps the session; Ctrl-D leaves."""

import asyncio
import os
import signal
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import Any

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory

from remit.app import App
from remit.cli.output import safe
from remit.core.errors import RemitError
from remit.core.messages import Image
from remit.engine.session import Session

HELP = "Alt-Enter for a new line, Ctrl-C to stop a run, /tools for the tools, Ctrl-D to leave."


async def chat(
    app: App, profile: str | None, images: Sequence[Image], options: dict[str, Any]
) -> None:
    editor = _editor(app)
    async with app, AsyncExitStack() as stack:
        session: Session | None = None
        if options["resume"]:
            session = await stack.enter_async_context(app.converse(profile, front="cli", **options))
            name, tools = session.grant.profile, list(session.gate.tools)
        else:
            # The session opens at the first prompt, which tool search needs. Mistakes show now.
            resolved = await app.resolve(profile or "default")
            app.model(options["model"], resolved.profile)
            name, tools = resolved.grant.profile, [tool.name for tool in resolved.tools]
        click.secho(HELP, dim=True, err=True)
        while (prompt := await _next_prompt(editor, name)) is not None:
            if prompt == "/tools":
                click.echo(" ".join(tools))
                continue
            if session is None:
                opening = app.converse(profile, message=prompt, front="cli", **options)
                session = await stack.enter_async_context(opening)
            await _interruptible(session.send(prompt, images))
            images = ()


def _editor(app: App) -> PromptSession[str]:
    from prompt_toolkit.key_binding import KeyBindings

    path = app.settings.folders.data / "prompts"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.close(os.open(path, os.O_CREAT, 0o600))
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession(history=FileHistory(path), key_bindings=keys)


async def _next_prompt(editor: PromptSession[str], name: str) -> str | None:
    while True:
        try:
            prompt = (await editor.prompt_async(f"{safe(name)}> ")).strip()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return None
        if prompt:
            return None if prompt in ("/exit", "/quit") else prompt


async def _interruptible(run: Coroutine[Any, Any, Any]) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(run)
    loop.add_signal_handler(signal.SIGINT, task.cancel)
    try:
        await task
    except RemitError as error:
        click.secho(f"Error: {safe(str(error))}", fg="red", err=True)
    except asyncio.CancelledError:
        if (current := asyncio.current_task()) and current.cancelling():
            raise
    finally:
        loop.remove_signal_handler(signal.SIGINT)
