"""`remit profile show`: see what a profile can do."""

from typing import Any

import click

from remit.app import App
from remit.cli.options import complete_profile, json_option, mcp_config_option
from remit.cli.output import print_json, print_table, run_async, safe, warn
from remit.core.tokens import spec_tokens
from remit.core.tool import to_json
from remit.policy.grant import Grant
from remit.profiles.resolved import Resolved
from remit.review.rules import as_written


@click.command()
@click.argument("name", metavar="PROFILE", shell_complete=complete_profile)
@mcp_config_option
@json_option
def show(name: str, mcp_configs: tuple[str, ...], as_json: bool) -> None:
    """Show a profile's tools, their cost in tokens, and its limits."""
    report = run_async(_report(App(mcp_configs=mcp_configs), name))
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    warn(report["warnings"])


async def _report(app: App, name: str) -> dict[str, Any]:
    async with app:
        resolved = await app.resolve(name)
        async with app.open(resolved) as session:
            sent = sum(map(spec_tokens, session.menu.specs))
        # Built-in and custom tools, so that showing a profile starts no server that it leaves out.
        built_in = (await app.resolve("builtin:full")).tools
    grant = resolved.grant
    costs = {tool.id: spec_tokens(tool.spec) for tool in resolved.tools}
    whole = sum(({tool.id: spec_tokens(tool.spec) for tool in built_in} | costs).values())
    return {
        "name": resolved.profile.name,
        "description": resolved.profile.description,
        "system_prompt": resolved.system_prompt,
        "source": resolved.profile.source,
        "trusted": grant.trusted,
        "behavior": {
            rule: bool(getattr(grant, rule))
            for rule in ("read_only", "no_network", "confirm_writes")
        },
        "tools": list(grant.tools),
        "tokens": sum(costs.values()),
        "tool_tokens": costs,
        "tokens_sent": sent,
        "catalogue_tokens": whole,
        "saving": round(1 - sent / whole, 3),
        "limits": _limits(grant),
        "rules": [as_written(rule) | {"source": rule.source} for rule in grant.rules],
        "caps": list(filter(None, map(grant.cap, ("max_turns", "max_tokens", "max_cost")))),
        "policies": [policy.source for policy in app.policies],
        "enforcement": _enforcement(app, resolved),
        "removed": grant.removed,
        "warnings": [*app.warnings, *resolved.warnings],
    }


def _limits(grant: Grant) -> dict[str, list[list[str]]]:
    """Each limit's lists. Where an allowlist has several, a thing must be in every one."""
    allowlists = {
        "paths.read": grant.read,
        "paths.write": () if grant.read_only else grant.write,
        "hosts": grant.hosts,
        "private_hosts": grant.private_hosts,
        "paths.reveal": grant.reveal,
        "secrets": grant.secrets,
        "pass_env": grant.pass_env,
        "commands.allow": grant.commands_allow,
    }
    rules = {
        "paths.hide": [rule for rule in grant.hide if not rule.implicit],
        "commands.ask": grant.commands_ask,
        "commands.deny": grant.commands_deny,
        "delegates": grant.delegates,
    }
    limits = {key: [list(each.patterns) for each in lists] for key, lists in allowlists.items()}
    limits |= {key: [[rule.pattern for rule in found]] for key, found in rules.items() if found}
    return {key: lists for key, lists in limits.items() if lists}


def _enforcement(app: App, resolved: Resolved) -> dict[str, str]:
    grant = resolved.grant
    if any(tool.uses_sandbox for tool in resolved.tools):
        from remit.sandbox import enforcement

        return enforcement(grant, app.settings)
    rules = [rule for rule in ("read_only", "no_network") if getattr(grant, rule)]
    return dict.fromkeys(rules, "the gate; no granted tool starts a program")


def _print_report(report: dict[str, Any]) -> None:
    click.secho(safe(f"{report['name']}: {report['description']}"), bold=True)
    places = [report["source"], *(f"Under the policy {path}" for path in report["policies"])]
    click.echo(safe("\n".join(places)) + "\n")
    print_table(("TOOL", "TOKENS"), report["tool_tokens"].items())
    searched = report["tokens_sent"] != report["tokens"]
    sent = f" Tool search sends {report['tokens_sent']:,}." if searched else ""
    click.echo(
        f"\n{len(report['tools'])} tools, {report['tokens']:,} tokens.{sent} That saves "
        f"{report['saving']:.0%} of the whole catalogue's {report['catalogue_tokens']:,}.\n"
    )
    limits = [(rule, "on") for rule, is_on in report["behavior"].items() if is_on]
    for key, lists in report["limits"].items():
        limits += [(key, ", ".join(patterns) or "none") for patterns in lists]
    limits += [(cap.rule, f"{cap.amount:,.12g} ({cap.source})") for cap in report["caps"]]
    rules = [
        (rule["source"], to_json({k: v for k, v in rule.items() if k != "source"}).decode())
        for rule in report["rules"]
    ]
    removed = [(key, f"{why.reason} ({why.source})") for key, why in report["removed"].items()]
    for headers, rows in (
        (("LIMIT", "VALUE"), limits),
        (("WRITTEN AT", "RULE"), rules),
        (("RULE", "ENFORCED BY"), report["enforcement"].items()),
        (("LEFT OUT", "BECAUSE IT"), removed),
    ):
        if rows:
            print_table(headers, rows)
            click.echo()
    click.echo(safe(report["system_prompt"]))
