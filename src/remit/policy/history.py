"""Which stored sessions an agent may read: those that could read nothing that it cannot."""

from remit.policy.grant import Grant


def read_limits(grant: Grant) -> tuple[str, ...]:
    """Say what a grant keeps an agent from reading: `hide` rules, and each `read` list."""
    if grant.unconfined and not grant.paths_limited:
        return ()
    hidden = [f"hide\0{rule.pattern}" for rule in grant.hide if not rule.implicit]
    readable = ["\0".join(("read", *sorted(allowed.patterns))) for allowed in grant.read]
    return tuple(sorted({*hidden, *readable}))
