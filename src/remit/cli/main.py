"""The `remit` command. Each subcommand's module is imported only when it runs."""

import gc
import os
import sys
from importlib import import_module
from itertools import takewhile

import click

from remit.core.errors import RemitError, describe_error

COMMANDS = {
    "run": "run:run",
    "launch": "launch:launch",
    "profile": "profile:profile",
    "tools": "tools:tools",
    "exec": "exec:exec_command",
    "diff": "undo:diff",
    "undo": "undo:undo",
    "redo": "undo:redo",
    "apply": "apply:apply",
    "mcp": "mcp:mcp",
    "acp": "acp:acp",
    "serve": "serve:serve",
    "sessions": "sessions:sessions",
    "audit": "audit:audit",
    "doctor": "doctor:doctor",
    "trust": "trust:trust",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"remit.cli.{module}"), attribute)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_own = bool(args) and args[0] in (*COMMANDS, "-h", "--help", "--version")
        completing_command = ctx.resilient_parsing and not args
        if is_own or completing_command:
            return super().parse_args(ctx, args)
        # With no `run` before it, a prompt may be a mistyped command. `run` looks for that.
        ctx.obj = list(COMMANDS)
        return super().parse_args(ctx, ["run", *args])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="remit", prog_name="remit")
def remit() -> None:
    """Run an AI agent under a profile: its role, its tools and its limits.

    \b
    `run` is the default command:
      remit -p explorer "how does authentication work here?"
    """
    if os.environ.get("NO_COLOR"):
        click.get_current_context().color = False


def main() -> None:
    # Start-up makes many objects and frees none, so collecting during it is wasted time.
    gc.set_threshold(50_000)
    # Python has `None` for a stream that the caller closed.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        # Without standalone mode, click would report Ctrl-C as a failure with status 1.
        status = remit.main(prog_name="remit", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        _report_as_json(error.format_message())
        status = error.exit_code
    except RemitError as error:
        status = _fail(str(error), error.exit_status)
        # A run that began has already printed its `result` line, which has the error.
        if error.result is None:
            _report_as_json(str(error))
    except click.Abort, KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except OSError as error:
        status = _fail(describe_error(error), 1)
        _report_as_json(describe_error(error))
    # Likewise the interpreter's last collection, over objects that are about to go anyway.
    gc.freeze()
    sys.exit(status if isinstance(status, int) else 0)


def _fail(message: str, status: int) -> int:
    from remit.cli.output import safe

    click.echo(f"Error: {safe(message)}", err=True)
    return status


def _report_as_json(message: str) -> None:
    """Read `--json` from the raw arguments, since the error may be that they do not parse."""
    from remit.cli.output import print_json

    if "--json" in takewhile(lambda word: word != "--", sys.argv[1:]):
        print_json({"type": "error", "error": message})
