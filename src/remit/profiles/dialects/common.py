"""The keys that mean the same in every other product's file, and those that no reader knows."""

import re
from collections.abc import Mapping
from typing import Any

from remit.core.errors import ConfigError
from remit.profiles.dialects.draft import Draft, spells, strings
from remit.profiles.fields import SECTIONS, Behavior
from remit.profiles.profile import Profile
from remit.profiles.typos import letters

# These only describe an agent, or say how the product shows it.
_COSMETIC = frozenset(
    letters(key)
    for key in (
        *("name", "description", "id", "color", "icon", "emoji", "version", "author", "license"),
        *("tags", "category", "type", "metadata", "mode", "hidden", "target", "argument-hint"),
        *("user-invocable", "nickname_candidates"),
    )
)
# Whole words of a key. The first kind restricts unless it is true, the second if it is set.
_ALLOWING = frozenset(("allow", "allowed", "allowlist", "whitelist", "permission", "permissions"))
_FORBIDDING = frozenset(
    (
        *("deny", "denied", "denylist", "blacklist", "disallow", "disallowed", "blocked"),
        *("blocklist", "forbid", "forbidden", "restrict", "restricted", "disable", "disabled"),
        *("exclude", "excluded", "sandbox", "approval"),
    )
)


def finish(draft: Draft, prompt: str) -> Profile:
    """Read the keys that are left, and build the profile."""
    _read_remits_keys(draft)
    read_disabled(draft)
    for key in draft.keys("disable-model-invocation"):
        if draft.values[key] not in (False, None):
            draft.only_if_listed = draft.where(key)
    # The older spelling of the same thing, which the newer overrides.
    if draft.take("infer") is False and "disable-model-invocation" not in draft.values:
        draft.only_if_listed = draft.where("infer")
    if draft.values.get("model") in ("inherit", None):
        draft.take("model")
    ignored = [key for key in draft.unused_keys() if letters(key) not in _COSMETIC]
    for key in ignored:
        if _restricts(key, draft.values[key]):
            raise ConfigError(
                f"{draft.where(key)}: `{key}` looks like a restriction, and Remit cannot honour "
                "it. Say it with tools, deny, behavior, paths, hosts or commands, or remove it."
            )
    if ignored:
        model = " The agent runs on your model." if "model" in ignored else ""
        draft.note(ignored[0], f"no equivalent, so ignored: {', '.join(ignored)}.{model}")
    return draft.build(prompt)


def read_disabled(draft: Draft) -> None:
    for key in draft.keys("disable") + draft.keys("disabled"):
        if draft.values[key] not in (False, None):
            draft.note(key, f"`{key}` turns this agent off, so it has no tools.")
            draft.deny(["*"], key)


def _restricts(key: str, value: Any) -> bool:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)}
    if words & _ALLOWING:
        return value is not True and value not in ("*", ["*"])
    return bool(words & _FORBIDDING and value)


def _read_remits_keys(draft: Draft) -> None:
    """People tighten a file in place, with Remit's keys or with a plain `readonly: true`."""
    for rule in Behavior.__struct_fields__:
        for key in draft.keys(rule):
            if draft.values[key] is not False:
                draft.turn_on(rule, key)
    for key in draft.keys("hosts"):
        draft.allow_only("hosts", strings(draft.values[key]), key)
    for section, kind in SECTIONS.items():
        known = kind.__struct_fields__
        for key, value in draft.values.items():
            # Other products' files use the same words for prose, so one inner key must be Remit's.
            is_section = isinstance(value, dict) and spells(key, (section,))
            if is_section and any(spells(inner, known) for inner in value):
                _read_section(draft, section, key, draft.take(key))


def _read_section(draft: Draft, section: str, key: str, written: Mapping[str, Any]) -> None:
    known = SECTIONS[section].__struct_fields__
    rules: dict[str, tuple[Any, str]] = {}
    for inner, value in written.items():
        at = f"{key}.{inner}"
        rule = next((name for name in known if spells(inner, (name,))), None)
        if rule and rule not in rules:
            rules[rule] = value, at
        elif rule or _restricts(inner, value):
            problem = f"`{section}` has {', '.join(known)}, once each"
            raise ConfigError(f"{draft.where(at)}: `{inner}` would restrict nothing; {problem}.")
        else:
            draft.note(at, f"`{inner}` is ignored; `{section}` has {', '.join(known)}.")
    asked = strings(rules.get("ask", [None])[0])
    for rule, (value, at) in rules.items():
        field, patterns = f"{section}.{rule}", strings(value)
        if section == "behavior":
            if value is not False:
                draft.turn_on(rule, at)
        elif rule == "allow" and "*" in asked:
            draft.ask_about_commands(at, unless=patterns)
        elif rule in ("read", "write", "allow"):
            draft.allow_only(field, patterns + asked, at)
        elif rule == "ask" and "allow" in rules:
            draft.add(field, [pattern for pattern in patterns if pattern != "*"], at)
        else:
            draft.add(field, patterns, at)
