"""`remit launch`: run another coding agent under a profile."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

import click

from remit.app import App
from remit.cli.asking import choose_approver, choose_asker
from remit.cli.display import Display
from remit.cli.options import mcp_config_option, profile_option, yes_option
from remit.cli.output import run_async, warn
from remit.core.events import Event, Notice, Result
from remit.launch.launcher import Launcher
from remit.launch.terminal import Terminal
from remit.mcp_client.servers import require_sdk
from remit.policy.limits import Cap

MAX_WARNINGS = 200


@click.command()
@click.argument("agent")
@click.argument("arguments", metavar="[-- ARGS...]", nargs=-1)
@profile_option
@click.option("--max-tokens", type=click.IntRange(1), help="Stop after this many tokens.")
@click.option(
    "--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Stop at this cost."
)
@mcp_config_option
@yes_option
def launch(
    agent: str,
    arguments: tuple[str, ...],
    profile: str,
    max_tokens: int | None,
    max_cost: float | None,
    mcp_configs: tuple[str, ...],
    yes: bool,
) -> int:
    """Run another coding agent under a profile, and exit with its status.

    AGENT is claude, codex, gemini, opencode, pi, or a recipe file.

    \b
      remit launch -p verifier claude
      remit launch -p code codex -- exec "fix the failing test"
    """
    require_sdk()
    caps = [Cap("max_tokens", max_tokens, "set for this run")] if max_tokens else []
    caps += [Cap("max_cost", max_cost, "set for this run")] if max_cost else []
    terminal = Terminal()
    report = _Report(terminal)
    logging.getLogger().addHandler(report)

    async def run() -> int:
        async with App(mcp_configs=mcp_configs) as app:
            launcher = Launcher(app, agent, await app.resolve(profile), caps)
            async with app.open(
                launcher.resolved,
                front="launch",
                emit=report.show,
                approver=_borrowing(terminal, choose_approver(yes)),
                asker=_borrowing(terminal, choose_asker()),
            ) as session:
                for warning in session.warnings:
                    report.say(warning)
                return await launcher.run(session, terminal, arguments)

    return run_async(run())


def _borrowing(terminal: Terminal, ask: Callable[[Any], Any] | None) -> Any:
    """Put a question on the terminal, which is taken from the agent meanwhile."""
    if ask is None:
        return None

    async def borrow(request: object) -> Any:
        answer = ask(request)
        if not inspect.iscoroutine(answer):
            return answer
        try:
            async with terminal.borrowed():
                return await answer
        finally:
            answer.close()

    vars(borrow)["name"] = getattr(ask, "name", "")
    return borrow


class _Report(logging.Handler):
    """Remit's own words. Those that would land in the agent's screen wait for the receipt."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal
        self._said: set[str] = set()
        self._held: list[str] = []

    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.say(event.text)
        elif isinstance(event, Result):
            warn(self._held)
            Display()(event)
            if event.receipt.files_changed:
                hint = "`remit diff` shows the changes, and `remit undo` takes them back."
                click.secho(hint, dim=True, err=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())

    def say(self, text: str) -> None:
        """An agent may try a refused request many times, so each text is said once."""
        if text not in self._said and len(self._said) < MAX_WARNINGS:
            self._said.add(text)
            if self._terminal.is_relaying:
                self._held.append(text)
            else:
                warn([text])
