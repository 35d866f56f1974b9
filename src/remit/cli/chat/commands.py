"""The chat's `/commands`. Each one's docstring is its line in `/help`."""

from collections.abc import Awaitable, Callable
from datetime import datetime

import click

from remit.cli.output import one_line, print_table, safe
from remit.core.errors import ConfigError, did_you_mean
from remit.core.messages import AssistantMessage, Usage, UserMessage
from remit.core.store import LOCAL_USER
from remit.engine.history import estimate_tokens
from remit.interactive.attachments import without_attachments
from remit.interactive.conversation import Conversation

KEYS = {
    "@path": "Attach a file",
    "Alt-Enter": "New line",
    "Ctrl-O": "Unfold the last output",
    "Ctrl-C": "Stop the run",
    "Ctrl-D": "Leave, as does /exit",
}
SESSIONS_LISTED = 10
MESSAGES_RECALLED = 4
MIN_TOKENS_TO_COMPACT = 1000


async def _help(chat: Conversation, _: str) -> None:
    """Show this list"""
    for name, summary in (SUMMARIES | KEYS).items():
        click.echo(f"{name:10} {summary}")
    click.echo("What you type during a run steers it.")


async def _diff(chat: Conversation, words: str) -> None:
    """Show the last run's changes"""
    _checkpoint_command(chat, "diff", words)


async def _undo(chat: Conversation, words: str) -> None:
    """Take back those changes"""
    _checkpoint_command(chat, "undo", words)
    if "--list" not in words and "--help" not in words:
        chat.news += "[The user ran /undo, so files may have changed. Read them again.]\n"


async def _redo(chat: Conversation, words: str) -> None:
    """Bring them back"""
    _checkpoint_command(chat, "redo", words)
    chat.news += "[The user ran /redo, so files may have changed. Read them again.]\n"


def _checkpoint_command(chat: Conversation, name: str, words: str) -> None:
    """Another chat may work in the same folder, so with no id only this one's runs count."""
    from remit.cli import undo

    command: click.Command = getattr(undo, name)
    try:
        with command.make_context(f"/{name}", words.split(), click.get_current_context()) as given:
            if not given.params["session"]:
                if not chat.session:
                    raise ConfigError(f"This session has no run yet. Name another: /{name} ID.")
                given.params["session"] = chat.session.id
            command.invoke(given)
    except click.ClickException as error:
        raise ConfigError(error.format_message()) from None
    except click.exceptions.Exit:
        return


async def _profile(chat: Conversation, name: str) -> None:
    """List profiles, or change"""
    if name:
        await chat.change(profile=name)
    else:
        entries = chat.app.library.entries()
        print_table(["Profile", "Description"], ([e.name, e.description] for e in entries))
    click.echo(safe(f"The profile is {chat.profile}."))


async def _model(chat: Conversation, name: str) -> None:
    """Show the model, or change"""
    if name:
        await chat.change(model=name)
    click.echo(safe(f"The model is {chat.model}."))


async def _tools(chat: Conversation, _: str) -> None:
    """List the profile's tools"""
    click.echo(safe(" ".join(chat.tools)))


async def _compact(chat: Conversation, _: str) -> None:
    """Summarise older messages"""
    session = chat.session
    size = estimate_tokens(session.loop.history.messages) if session else 0
    if not session or size < MIN_TOKENS_TO_COMPACT:
        raise ConfigError("The conversation is too short to gain from a summary.")
    async with session.running():
        await session.loop.history.close_open_calls()
        # For a window of this size, about the latest third stays as it is.
        await session.loop.summarise(min(size * 3 // 2, session.loop.model.context_window))


async def _clear(chat: Conversation, _: str) -> None:
    """Start a new session"""
    await chat.clear()
    chat.news = ""
    click.echo("This is a new session.")


async def _resume(chat: Conversation, chosen: str) -> None:
    """List sessions, or open one"""
    app = chat.app
    found = await app.store.sessions(
        LOCAL_USER, workspace=str(app.workspace), limit=SESSIONS_LISTED
    )
    numbered = {str(number): each for number, each in enumerate(found, 1)}
    if chosen:
        session_id = numbered[chosen].id if chosen in numbered else chosen
        if not (chat.session and chat.session.id == session_id):
            await chat.start(None, None, session_id)
            chat.news = ""
        recall(chat)
    elif found:
        rows = (
            [number, f"{datetime.fromtimestamp(each.updated):%m-%d %H:%M}", each.title]
            for number, each in numbered.items()
        )
        print_table(["", "Changed", "First prompt"], rows)
        click.echo("Open one with /resume NUMBER.")
    else:
        click.echo("No session has run in this folder.")


def recall(chat: Conversation) -> None:
    """Remind the user where a resumed session stopped."""
    assert chat.session
    click.secho(f"Resumed session {safe(chat.session.id)}.", dim=True, err=True)
    said = [
        f"> {without_attachments(each.text)}" if isinstance(each, UserMessage) else each.text
        for each in chat.session.loop.history.messages
        if isinstance(each, UserMessage | AssistantMessage) and each.text
    ]
    for text in said[-MESSAGES_RECALLED:]:
        click.secho(one_line(text, 300), dim=True, err=True)


async def _cost(chat: Conversation, _: str) -> None:
    """Show tokens and cost so far"""
    tree = chat.receipts
    for each in tree:
        tree += each.children.values()
    tokens = sum((each.tokens for each in tree), Usage())
    cost = describe_cost(chat.cost) or "The model's price is not known"
    click.echo(f"{tokens.input:,} tokens in ({tokens.cached:,} cached), {tokens.output:,} out.")
    click.echo(f"{cost}.")


def describe_cost(cost: float | None) -> str:
    if cost is None:
        return ""
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


COMMANDS: dict[str, Callable[[Conversation, str], Awaitable[None]]] = {
    "/help": _help,
    "/diff": _diff,
    "/undo": _undo,
    "/redo": _redo,
    "/profile": _profile,
    "/model": _model,
    "/tools": _tools,
    "/compact": _compact,
    "/clear": _clear,
    "/resume": _resume,
    "/cost": _cost,
}
SUMMARIES = {name: command.__doc__ or "" for name, command in COMMANDS.items()}


def is_command(line: str) -> bool:
    """A path, such as `/etc/hosts`, may start a prompt."""
    return line.startswith("/") and "/" not in line.split()[0][1:]


async def run_command(chat: Conversation, line: str) -> None:
    name, *rest = line.split(maxsplit=1)
    if name not in COMMANDS:
        hint = did_you_mean(name, COMMANDS) or " /help lists them."
        raise ConfigError(f"There is no command {name[:100]}, and nothing was sent.{hint}")
    await COMMANDS[name](chat, "".join(rest))
