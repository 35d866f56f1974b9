"""Where a session's programs run. Importing this package loads no back end."""

from collections.abc import Iterable

from remit.context.session import SessionView
from remit.core.errors import Refusal
from remit.core.protocols import Sandbox
from remit.core.settings import Settings
from remit.policy.grant import Grant
from remit.policy.limits import BUILT_IN


def gap(grant: Grant, settings: Settings) -> str:
    """Say why no back end can hold the grant here and how to get one, or nothing if one can."""
    from remit.sandbox.choose import choose

    return choose(grant, settings)[1]


def open_sandbox(session: SessionView, shown: Iterable[str] = ()) -> Sandbox:
    """Raise `Refusal` rather than run a program with less than the grant demands."""
    from remit.sandbox.choose import choose
    from remit.sandbox.confined import ConfinedSandbox
    from remit.sandbox.layout import Planner
    from remit.sandbox.local import PlainSandbox

    grant, settings = session.grant, session.services.settings
    if grant.runs_unconfined:
        return PlainSandbox(grant)
    planner = Planner(grant, settings.sandbox, settings.folders.listings)
    planner.show(shown)
    backend, why_not = choose(grant, settings, planner)
    if backend:
        return ConfinedSandbox(session, backend, planner)
    for rule, source in grant.sandbox_rules.items():
        raise Refusal(f"no program can run. {why_not}", rule, source)
    if settings.sandbox.in_container:
        return PlainSandbox(grant)
    raise Refusal(f"no program can run. {why_not}", "sandbox", BUILT_IN)


def enforcement(grant: Grant, settings: Settings) -> dict[str, str]:
    """Say how each of the grant's rules is enforced for commands on this machine."""
    from remit.sandbox.describe import describe

    return describe(grant, settings)
