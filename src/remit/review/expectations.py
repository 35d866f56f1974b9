"""Expectations kept beside a profile, decided by the real gate. No tool runs."""

import os
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from remit.core.errors import BadArguments, ConfigError, ToolError, did_you_mean
from remit.core.tool import to_json
from remit.engine.gate import Gate
from remit.engine.session import Session
from remit.policy.decisions import Decision, decide_tool
from remit.policy.grant import Grant
from remit.profiles.files import decode, read_config_file
from remit.profiles.places import TESTS_SUFFIXES
from remit.profiles.profile import Profile, file_stem
from remit.profiles.selection import Names, select, suggestion
from remit.profiles.yaml_reader import parse_yaml
from remit.review.dry_run import DryRun

Verdict = Literal["may_call", "asks", "is_refused"]
VERDICTS: tuple[Verdict, ...] = ("may_call", "asks", "is_refused")
_VERDICT_OF = dict(zip(("allow", "ask", "deny"), VERDICTS, strict=True))


class Expectation(Struct, frozen=True):
    where: str
    expected: Verdict
    tool: str
    # With none, it is only about whether the profile has the tool.
    arguments: dict[str, Any] | None
    # The tools that count as having given a result, for rules with `after`.
    after: tuple[str, ...] = ()


class Outcome(Struct, frozen=True):
    where: str
    call: str
    expected: Verdict
    # A verdict, or "error" for a call that is not well formed.
    got: str
    reason: str
    passed: bool


def tests_beside(source: str) -> Path | None:
    paths = (Path(source).with_name(file_stem(source) + suffix) for suffix in TESTS_SUFFIXES)
    return next((path for path in paths if os.path.lexists(path)), None)


def read_expectations(path: Path) -> list[Expectation]:
    values, lines = parse_yaml(decode(read_config_file(path), str(path)), str(path))
    found = []
    for key, items in values.items():
        verdict = next((each for each in VERDICTS if each == key), None)
        if verdict is None or not isinstance(items, list):
            hint = "" if verdict else did_you_mean(key, VERDICTS)
            raise ConfigError(
                f"{path}:{lines[key]}: expected lists under {', '.join(VERDICTS)}.{hint}"
            )
        for number, item in enumerate(items, 1):
            line = lines.get(f"{key}/{item if isinstance(item, str) else number}", lines[key])
            found.append(_expectation(f"{path}:{line}", verdict, item))
    if not found:
        raise ConfigError(f"{path} holds no expectation.")
    return found


def _expectation(where: str, verdict: Verdict, item: Any) -> Expectation:
    if isinstance(item, str) and verdict != "asks":
        return Expectation(where, verdict, item, None)
    if isinstance(item, dict) and len(item) == 2 and "after" in item:
        after = item["after"] if isinstance(item["after"], list) else [item["after"]]
        call = {key: value for key, value in item.items() if key != "after"}
        return replace(_expectation(where, verdict, call), after=tuple(map(str, after)))
    if isinstance(item, dict) and len(item) == 1:
        ((tool, arguments),) = item.items()
        if isinstance(arguments, dict):
            return Expectation(where, verdict, tool, arguments)
    raise ConfigError(f"{where}: write a call as `file_read: {{path: README.md}}`.")


async def run_expectations(
    dry_run: DryRun, profile: Profile, expectations: list[Expectation], hooks: bool = False
) -> list[Outcome]:
    """Hooks are code that could do anything, so they take part only on request."""
    resolved, app = dry_run.resolve(profile), dry_run.app
    own = (plugin for each in profile.lineage() for plugin in each.plugins)
    plugins = list(dict.fromkeys([*app.extensions.plugins, *own]))
    if hooks:
        resolved = replace(resolved, plugins=plugins)
    elif plugins:
        app.warnings.append("Plugins' hooks were not run. --hooks runs them.")
    names = dry_run.catalogue(profile).names
    outcomes = []
    async with app.open(resolved, menu=False) as session:
        for each in expectations:
            got, reason = await _decide(session, names, each)
            call = each.tool if each.arguments is None else f"{each.tool} {_json(each.arguments)}"
            call += f" after {', '.join(each.after)}" if each.after else ""
            outcomes.append(
                Outcome(each.where, call, each.expected, got, reason, got == each.expected)
            )
    return outcomes


async def _decide(session: Session, names: Names, expectation: Expectation) -> tuple[str, str]:
    # A misspelt tool is refused by every profile, which would be a test that cannot fail.
    for pattern in (expectation.tool, *expectation.after):
        if not select(pattern, names):
            return "error", f"there is no such tool.{suggestion(pattern, names)}"
    session.used.ids = {each for pattern in expectation.after for each in select(pattern, names)}
    gate, tools = session.gate, select(expectation.tool, names)
    verdicts = [await _prepare(gate, tool_id, expectation.arguments) for tool_id in tools]
    return next((each for each in verdicts if each[0] != expectation.expected), verdicts[0])


async def _prepare(gate: Gate, tool_id: str, arguments: dict[str, Any] | None) -> tuple[str, str]:
    try:
        if arguments is None:
            decision = _whatever_the_arguments(gate.session.grant, tool_id)
        else:
            decision = await gate.decide(tool_id, arguments)
    except ToolError as error:
        return "error", f"bad arguments: {error}" if isinstance(error, BadArguments) else str(error)
    reason = f"{decision.reason} (rule `{decision.rule}`, {decision.source})"
    return _VERDICT_OF[decision.outcome], reason


def _whatever_the_arguments(grant: Grant, tool_id: str) -> Decision:
    for rule in grant.rules_by_tool.get(tool_id, ()):
        if rule.outcome == "deny" and not (rule.when or rule.unless or rule.after):
            return Decision("deny", "every call is denied", "rules", rule.source)
    return decide_tool(grant, tool_id)


def _json(arguments: dict[str, Any]) -> str:
    return to_json(arguments).decode()
