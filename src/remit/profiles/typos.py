"""Notice a misspelt or misplaced restriction, which would otherwise leave a profile wider."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from remit.core.errors import ConfigError
from remit.profiles.fields import NAME_LISTS, SECTIONS, Fields, Origin

# Other products' spellings, and the places where people put a key by mistake.
_MEANT = {
    "tool": "tools",
    "allow": "tools",
    "allowedtools": "tools",
    "toolset": "tools",
    "disallowedtools": "deny",
    "deniedtools": "deny",
    "excludetools": "deny",
    "readonly": "behavior.read_only",
    "nonetwork": "behavior.no_network",
    "network": "behavior.no_network",
    "offline": "behavior.no_network",
    "confirmwrites": "behavior.confirm_writes",
    "read": "paths.read",
    "write": "paths.write",
    "hide": "paths.hide",
    "protect": "paths.protect",
    "ask": "commands.ask",
    "profile": "extends",
    "parent": "extends",
    "base": "extends",
    **{name.replace("_", ""): name for name in (*NAME_LISTS, *SECTIONS, "unconfined")},
    "maxturns": "max_turns",
    "maxtokens": "max_tokens",
    "maxcost": "max_cost",
    **dict.fromkeys(("rule", "rules"), "rules"),
    **dict.fromkeys(("secret", "secrets"), "secrets"),
    "reveal": "paths.reveal",
}
RESTRICTING = re.compile(
    r"tool|allow|den[yi]|block|forbid|disabl|exclud|restrict|permi|sandbox|only|network|confirm"
    r"|approv|host|path|command|limit|policy|access|inherit|whitelist|blacklist|shell|bash"
)


def check_unknown_keys(written: Mapping[str, Any], origin: Origin) -> list[str]:
    """Refuse a key that looks like a restriction. Return a warning for each cosmetic one."""
    warnings = []
    for key, value in written.items():
        if key in Fields.__struct_fields__:
            continue
        inner = list(value) if isinstance(value, dict) else []
        for suspect in (key, *(name for name in inner if letters(name) in _MEANT)):
            if meant := meant_field(suspect):
                raise ConfigError(
                    f"{origin.where(key)}: `{suspect}` is not a field here, so it would restrict "
                    f"nothing. Did you mean `{meant}`?"
                )
        if RESTRICTING.search(letters(key)):
            raise ConfigError(
                f"{origin.where(key)}: `{key}` looks like a restriction, but is not a field. The "
                "limits are tools, deny, behavior, paths, hosts and commands."
            )
        warnings.append(f"{origin.where(key)}: `{key}` is not a field, and is ignored.")
    return warnings


@lru_cache(maxsize=1024)
def letters(key: str) -> str:
    return re.sub(r"[^a-z]", "", key.lower())


def one_slip_apart(typed: str, meant: str) -> bool:
    """Tell whether two words differ by at most one letter, or one swap of neighbours."""
    if abs(len(typed) - len(meant)) > 1:
        return False
    at = next((n for n, (a, b) in enumerate(zip(typed, meant, strict=False)) if a != b), len(typed))
    a, b = typed[at:], meant[at:]
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


@lru_cache(maxsize=1024)
def meant_field(key: str) -> str | None:
    """Return the restriction that a key stands for, if any."""
    from difflib import get_close_matches

    typed = letters(key)[:40]
    # Short words lie close to many harmless ones, so only the lists' own names match loosely.
    loose = [name for name in _MEANT if len(name) > 6 or name in NAME_LISTS or name == "paths"]
    loose.remove("pin")
    nearest = [typed] if typed in _MEANT else get_close_matches(typed, loose, 1, 0.75)
    return _MEANT[nearest[0]] if nearest else None
