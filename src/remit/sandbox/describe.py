"""Say how each rule of a grant is enforced for commands on this machine."""

from remit.core.settings import Settings
from remit.policy.grant import Grant
from remit.sandbox import landlock
from remit.sandbox.backend import Backend
from remit.sandbox.bubblewrap import Bubblewrap
from remit.sandbox.choose import choose
from remit.sandbox.kernel import is_local_tree, mount_table

_KEYS = "commands get the user's variables, without provider keys"


def describe(grant: Grant, settings: Settings) -> dict[str, str]:
    backend, why_not = choose(grant, settings)
    rules = grant.sandbox_rules
    if grant.runs_unconfined:
        cause = why_not or f"`unconfined` is set ({grant.unconfined})."
        how = f"none, so each command needs approval. {cause}"
        return {"sandbox": how, "secrets": _KEYS} | dict.fromkeys(rules, "not for commands")
    if backend:
        ways = _ways(backend, grant, settings)
        optional = ("read_only", "no_network", "hosts")
        return {rule: how for rule, how in ways.items() if rule in rules or rule not in optional}
    if rules:
        return {"sandbox": f"none. {why_not}"} | dict.fromkeys(rules, "no program can be run")
    if settings.sandbox.in_container:
        return {"sandbox": "none, as `sandbox.in_container` is set", "secrets": _KEYS}
    return {"sandbox": f"none, so each command needs approval. {why_not}", "secrets": _KEYS}


def _ways(backend: Backend, grant: Grant, settings: Settings) -> dict[str, str]:
    limits = settings.sandbox
    memory = f"{limits.memory_mb} MB" if limits.memory_mb else "any memory"
    ways = {
        "sandbox": backend.name,
        "read_only": "the Seatbelt policy denies writes outside the scratch folder",
        "no_network": "the Seatbelt policy denies connections",
        "hosts": "the Seatbelt policy allows only Remit's proxy",
        "private_hosts": "only for programs that use $https_proxy",
        "paths": "commands read the granted paths, the system and toolchains, and nothing hidden",
        "protected files": "a command's change is taken back, unless the user approves it",
        "secrets": "commands get a private home and only harmless variables",
        "limits": f"{memory} and {limits.processes or 'any'} processes for each command",
        "processes": "signals stay inside; a process that starts a new session can outlive Remit",
    }
    if backend.brokers:
        checked = "Remit checks each TCP connection and DNS query; no UDP gets out"
        ways |= {"hosts": checked, "private_hosts": checked}
    if grant.no_network:
        del ways["private_hosts"]
    if isinstance(backend, Bubblewrap):
        layered = backend.overlay and is_local_tree(grant.workspace, mount_table())
        ways |= {
            "read_only": "writes go to an overlay that is thrown away"
            if layered
            else "the workspace is mounted read-only",
            "no_network": "a network namespace with only its own loopback",
            "processes": "a process namespace, which ends with the session",
        }
    elif isinstance(backend, landlock.Landlock):
        scoped = backend.version >= landlock.SCOPED
        ways |= {
            "read_only": "Landlock denies writes, and Remit checks chmod, chown, utime and xattr",
            "no_network": "Remit connects commands only to their own servers",
            "processes": "signals stay inside, and a supervisor ends all processes"
            if scoped
            else "a supervisor ends all processes; signals are not confined before Linux 6.12",
        }
    if grant.throwaway:
        ways["read_only"] = "commands write only to a copy that is thrown away"
    return ways
