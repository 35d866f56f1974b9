"""The change to a profile that settles an approval for good. The user makes it, never Remit."""

import json

from remit.core.events import Approval

_MAX_VALUE = 200


def lasting_change(request: Approval) -> str:
    """Return what to write and where, or nothing if no profile can answer the question."""
    if request.policy:
        return ""
    given = request.arguments
    if request.rule == "private_hosts":
        return f"add this to the profile:\n  private_hosts: [{json.dumps(request.preview)}]"
    if request.rule == "confirm_writes":
        return f"write this at {request.source}:\n  confirm_writes: false"
    if request.rule == "rules":
        exact = {
            name: {"const": value} if isinstance(value, str) and "*" in value else value
            for name, value in given.items()
            if isinstance(value, str | int | float) and len(str(value)) <= _MAX_VALUE
        }
        if not exact:
            return f"remove the rule at {request.source}"
        # YAML reads JSON too. For a file, the path decides and the content may differ.
        line = json.dumps({"path": exact["path"]} if "path" in exact else exact)
        return f"add this to the rule at {request.source}:\n  unless: {line}"
    if request.rule == "commands.ask":
        # Beside an allowlist, `*` asks about the rest. Any other pattern beats the allowlist.
        if request.reason.endswith("`*`") and "*" not in (command := given.get("command", "*")):
            return f"add this to `commands.allow`, at {request.source}:\n  - {json.dumps(command)}"
        return f"remove the pattern from `commands.ask`, at {request.source}"
    return ""
