"""`remit profile check`, `explain`, `diff`, `test` and `suggest`."""

import os
from collections.abc import Iterable
from pathlib import Path

import click
from msgspec.structs import replace

from remit.app import App
from remit.cli.audit import Moment
from remit.cli.options import complete_profile, json_option, mcp_config_option
from remit.cli.output import one_line, print_json, print_table, run_async, safe, warn
from remit.core.audit import AuditFilter
from remit.core.errors import ConfigError
from remit.core.tool import to_json
from remit.profiles.document import SUFFIXES
from remit.profiles.places import TESTS_SUFFIXES
from remit.profiles.profile import Profile, file_stem
from remit.profiles.writing import check_name
from remit.review.check import check as check_profiles
from remit.review.compare import Change, Comparison, compare
from remit.review.dry_run import DryRun
from remit.review.expectations import Outcome, read_expectations, run_expectations, tests_beside
from remit.review.explain import Explanation, ToolDecision
from remit.review.explain import explain as explain_profile
from remit.review.replay import Replay, replay
from remit.review.revision import Pair, pairs_with_revision
from remit.review.suggest import Suggestion
from remit.review.suggest import suggest as suggest_profile

type Names = tuple[str, ...]
_SAID = {"may_call": "may call", "asks": "asks", "is_refused": "is refused", "error": "error"}
_FORBIDDING = ("deny", "rules", "paths.hide", "paths.protect", "commands.ask", "commands.deny")


@click.command()
@click.argument("targets", metavar="[PATH]...", nargs=-1, shell_complete=complete_profile)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@mcp_config_option
@json_option
def check(targets: Names, strict: bool, mcp_configs: Names, as_json: bool) -> int:
    """Find errors, dead patterns and risky combinations.

    Takes files, folders and names. With none, checks the project's and your own profiles.
    """
    app = App(mcp_configs=mcp_configs)
    checked = check_profiles(DryRun(app), targets)
    findings = list(dict.fromkeys(finding for each in checked for finding in each.findings))
    errors = sum(finding.level == "error" for finding in findings)
    if as_json:
        print_json(checked)
    else:
        for finding in findings:
            label = click.style(finding.level, fg="red" if finding.level == "error" else "yellow")
            click.echo(f"{label}: {_shown(finding.message)}")
        counts = (len(checked), "file"), (errors, "error"), (len(findings) - errors, "warning")
        click.echo(", ".join(_count(*each) for each in counts) + ".")
    warn(app.warnings)
    return 2 if errors else int(strict and bool(findings))


@click.command()
@click.argument("name", metavar="PROFILE", shell_complete=complete_profile)
@click.argument("tool", required=False)
@mcp_config_option
@json_option
def explain(name: str, tool: str | None, mcp_configs: Names, as_json: bool) -> None:
    """Show which rule allowed or removed each tool, and what delegates can reach."""
    app = App(mcp_configs=mcp_configs)

    async def run() -> Explanation:
        async with app:
            return await explain_profile(app, name, tool)

    explanation = run_async(run())
    if as_json:
        print_json(explanation)
    else:
        click.secho(_shown(f"{explanation.name}: {explanation.source}"), bold=True)
        _print_decisions(explanation.tools)
        for route in dict.fromkeys(each.through for each in explanation.delegated):
            click.secho(safe(f"\nThrough the delegate {' -> '.join(route)}"), bold=True)
            _print_decisions([each for each in explanation.delegated if each.through == route])
    warn([*app.warnings, *explanation.warnings])


def _print_decisions(decisions: list[ToolDecision]) -> None:
    rows = [
        (
            each.tool,
            "allowed" if each.allowed else "removed",
            each.rule,
            _shown(each.source),
            _shown(each.reason),
        )
        for each in decisions
    ]
    print_table(("TOOL", "IS", "RULE", "WHERE", "BECAUSE IT"), rows)
    for rule in dict.fromkeys(rule for each in decisions for rule in each.rules):
        click.echo(f"Rule: {_shown(rule)}")


@click.command()
@click.argument("names", metavar="A [B]", nargs=-1, shell_complete=complete_profile)
@click.option("--rev", "--against", metavar="REVISION", help="Compare with a git revision.")
@click.option("--strict", is_flag=True, help="Fail if B is wider than A.")
@click.option(
    "--replay", "replays", is_flag=True, help="Show recorded calls that B decides differently."
)
@click.option("--session", metavar="ID", help="Replay this session, whatever its profile.")
@click.option("--since", type=Moment(), help="Replay only from this age (2h, 7d) or time.")
@mcp_config_option
@json_option
def diff(
    names: Names,
    rev: str | None,
    strict: bool,
    replays: bool,
    session: str | None,
    since: float | None,
    mcp_configs: Names,
    as_json: bool,
) -> int:
    """Show the tools, rules and tokens that B gains and loses against A.

    With --rev, compare A, or every profile of the project, with itself at that revision, and fail
    where access widens.
    """
    if len(names) not in ((2,) if rev is None else (0, 1)):
        raise click.UsageError("Give two profiles, or --rev and at most one.")
    if not replays and (session, since) != (None, None):
        raise click.UsageError("--session and --since go with --replay.")
    app = App(mcp_configs=mcp_configs)
    if rev is None:
        dry_run = DryRun(app)
        pairs = [(dry_run, dry_run.find(names[0]), dry_run, dry_run.find(names[1]))]
    else:
        pairs = pairs_with_revision(app, rev, names[0] if names else None)
    comparisons = [compare(*pair) for pair in pairs]
    if replays:
        workspace = None if session else str(app.workspace)
        wanted = AuditFilter(session_id=session, since=since, workspace=workspace)
        found = zip(comparisons, run_async(_replay(app, pairs, wanted)), strict=True)
        comparisons = [replace(comparison, replay=each) for comparison, each in found]
    if as_json:
        print_json(comparisons[0] if names else comparisons)
    else:
        shown = [each for each in comparisons if names or each.changes or each.prompt_changed]
        for each in shown:
            _print_comparison(each, rev)
        widens = any(each.widens for each in comparisons)
        click.echo("Access widens." if widens else "Access does not widen.")
    warn(app.warnings)
    return int((strict or rev is not None) and any(each.widens for each in comparisons))


async def _replay(app: App, pairs: list[Pair], wanted: AuditFilter) -> list[Replay]:
    async with app:
        log = app.store.audit
        if wanted.session_id and not await log.records(None, replace(wanted, since=None), limit=1):
            raise ConfigError(f"The record has no session '{wanted.session_id[:80]}'.")
        return [
            await replay(log, wanted, before.resolve(old), after.resolve(new))
            for before, old, after, new in pairs
        ]


def _print_replay(found: Replay) -> None:
    changed = sum(each.times for each in found.differences)
    skipped = f" {found.skipped:,} could not be replayed." if found.skipped else ""
    replayed = _count(found.replayed, "recorded action")
    click.echo(f"Of {replayed}, {changed:,} would be decided differently.{skipped}")
    for each in found.differences:
        arguments = one_line(to_json(each.arguments).decode(), 200)
        notes = [f"{each.times:,} times"] * (each.times > 1) + ["masked or cut"] * (not each.exact)
        note = f" ({', '.join(notes)})" if notes else ""
        click.echo(safe(f"  {each.before} -> {each.after}: {each.tool} {arguments}{note}"))
        click.echo(f"    {one_line(each.reason, 300)} (rule `{each.rule}`, {_shown(each.source)})")
    click.echo()


def _print_comparison(comparison: Comparison, revision: str | None) -> None:
    old = f"{comparison.old} at {revision}" if revision else comparison.old
    click.secho(_shown(f"{old} -> {comparison.new}"), bold=True)
    for change in comparison.changes:
        is_wider = change.direction == "wider"
        click.secho(
            f"{'+' if is_wider else '-'} {safe(_say(change))}", fg="red" if is_wider else None
        )
    if comparison.prompt_changed:
        click.echo("  The prompt differs.")
    before, after = comparison.tokens_before, comparison.tokens_after
    click.echo(f"  Tool tokens: {before:,} -> {after:,} ({after - before:+,})\n")
    if comparison.replay:
        _print_replay(comparison.replay)


def _say(change: Change) -> str:
    is_wider = change.direction == "wider"
    if change.rule == "tools":
        text = change.item
    elif change.rule in ("max_tokens", "max_cost"):
        text = f"{change.rule}: {change.item}"
    elif not change.item:
        text = f"{change.rule} is {'on' if is_wider == (change.rule == 'unconfined') else 'off'}"
    else:
        is_listed = is_wider != (change.rule in _FORBIDDING)
        text = f"{change.rule} {'now has' if is_listed else 'no longer has'} {change.item}"
    return f"{text} (through {' -> '.join(change.through)})" if change.through else text


@click.command()
@click.argument("names", metavar="[PROFILE]...", nargs=-1, shell_complete=complete_profile)
@click.option("--hooks", is_flag=True, help="Run plugins' before_tool_call hooks too.")
@mcp_config_option
@json_option
def test(names: Names, hooks: bool, mcp_configs: Names, as_json: bool) -> int:
    """Put the calls in NAME.tests.yaml to the gate, with no model, and run none of them.

    With no profile, tests each one that has such a file beside it.
    """
    app = App(mcp_configs=mcp_configs)
    dry_run = DryRun(app)
    suites = [_suite(dry_run, name) for name in names] or list(_every_suite(dry_run))
    if not suites:
        raise ConfigError("No profile has a NAME.tests.yaml beside it.")

    async def run() -> list[Outcome]:
        outcomes = []
        for profile, path in suites:
            outcomes += await run_expectations(dry_run, profile, read_expectations(path), hooks)
        return outcomes

    outcomes = run_async(run())
    failed = [each for each in outcomes if not each.passed]
    if as_json:
        print_json(outcomes)
    else:
        for each in failed:
            problem = f"expected: {_SAID[each.expected]}\n  got: {_SAID[each.got]}: {each.reason}"
            click.echo(_shown(f"FAILED {each.where}: {each.call}\n  {problem}"))
        click.echo(f"{len(outcomes) - len(failed)} passed, {len(failed)} failed.")
    warn(dict.fromkeys(app.warnings))
    return int(bool(failed))


def _suite(dry_run: DryRun, name: str) -> tuple[Profile, Path]:
    if name.lower().endswith(TESTS_SUFFIXES):
        path = Path(os.path.abspath(name))
        stem = path.name.rsplit(".", 2)[0]
        beside = (path.with_name(stem + suffix) for suffix in (".agent.md", *SUFFIXES))
        # With no file beside it, it is for a built-in or Python profile.
        return dry_run.find(str(next(filter(Path.exists, beside), stem))), path
    profile = dry_run.find(name)
    own = str(dry_run.app.workspace / ".remit/profiles" / f"{profile.name}.md")
    source = own if profile.origin.scope in ("builtin", "python") else profile.source
    if not (found := tests_beside(source)):
        expected = Path(source).with_name(file_stem(source) + TESTS_SUFFIXES[0])
        raise ConfigError(f"'{name}' has no expectations. Write them in {expected}.")
    return profile, found


def _every_suite(dry_run: DryRun) -> Iterable[tuple[Profile, Path]]:
    listings = (dry_run.library.listing(place) for place in dry_run.library.places)
    files = (path for listing in listings for path in listing)
    return (_suite(dry_run, path) for path in files if path.lower().endswith(TESTS_SUFFIXES))


@click.command()
@click.argument("session_ids", metavar="SESSION...", nargs=-1, required=True)
@click.option("--name", help="The new profile's name.")
@mcp_config_option
@json_option
def suggest(session_ids: Names, name: str | None, mcp_configs: Names, as_json: bool) -> None:
    """Print the smallest profile that covers what some sessions used."""
    if name is not None:
        check_name(name)

    async def run() -> Suggestion:
        async with App(mcp_configs=mcp_configs) as app:
            return await suggest_profile(app, session_ids, name)

    found = run_async(run())
    if as_json:
        print_json(found)
    else:
        click.echo(safe(found.profile), nl=False)
        click.echo(
            f"{_count(len(found.tools), 'tool')}, {found.tokens:,} tokens in place of "
            f"{found.tokens_before:,}: {found.tokens_saved:,} saved.",
            err=True,
        )
    warn(found.warnings)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _shown(text: str) -> str:
    """Paths in the workspace are shortened, as editors and CI logs expect."""
    folder = os.getcwd()
    return safe(text if folder == "/" else text.replace(f"{folder}/", ""))
