"""A profile's fields as people write them, and the checks on their values."""

import re
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from remit.core.errors import ConfigError, did_you_mean
from remit.core.model_settings import ModelSettings

Patterns = tuple[str, ...]
# In one list of a file.
MAX_PATTERNS = 2000
# Characters.
MAX_PATTERN = 1000


class Behavior(Struct, frozen=True, forbid_unknown_fields=True):
    read_only: bool = False
    no_network: bool = False
    confirm_writes: bool = False


class Paths(Struct, frozen=True, forbid_unknown_fields=True):
    read: Patterns | None = None
    write: Patterns | None = None
    hide: Patterns = ()
    protect: Patterns = ()
    reveal: Patterns | None = None


class Commands(Struct, frozen=True, forbid_unknown_fields=True):
    allow: Patterns | None = None
    ask: Patterns = ()
    deny: Patterns = ()


class RuleFields(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    deny: Patterns = ()
    ask: Patterns = ()
    exempt: Patterns = ()
    when: dict[str, Any] = {}
    unless: dict[str, Any] = {}
    after: Patterns = ()
    reason: str = ""


class Fields(Struct, frozen=True, kw_only=True):
    """What a profile file may say. `None` means that it does not say."""

    name: Annotated[str, Meta(min_length=1)]
    description: str = ""
    system_prompt: str = ""
    tools: Patterns | None = None
    deny: Patterns = ()
    extends: Patterns = ()
    behavior: Behavior = Behavior()
    paths: Paths = Paths()
    hosts: Patterns | None = None
    private_hosts: Patterns | None = None
    commands: Commands = Commands()
    rules: Annotated[tuple[RuleFields, ...], Meta(max_length=MAX_PATTERNS)] = ()
    # From a variable to the hosts that may receive it.
    secrets: dict[str, Patterns] | None = None
    pass_env: Patterns | None = None
    delegates: Patterns = ()
    unconfined: bool | None = None
    model: str | None = None
    model_settings: ModelSettings | None = None
    max_turns: Annotated[int, Meta(ge=1)] | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_cost: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    # 0 or false sends every tool, however many.
    tool_budget: Annotated[int, Meta(ge=0)] | Literal[False] | None = None
    pin: Patterns = ()
    audit_database: str | None = None


SECTIONS: dict[str, type[Struct]] = {"behavior": Behavior, "paths": Paths, "commands": Commands}
NAME_LISTS = ("tools", "deny", "extends", "hosts", "private_hosts", "delegates", "pin", "pass_env")
_PATTERN_KEYS = (
    *NAME_LISTS,
    *(
        f"{name}.{key}"
        for name in ("paths", "commands")
        for key in SECTIONS[name].__struct_fields__
    ),
)
# A server's name may hold nearly anything, but no arguments follow a tool's.
_TOOL_PATTERN = re.compile(
    r"(?:tool:)?[\w*-]+|(?:mcp::[^:()]+|[\w*.-]+)(?:::[\w*./-]+)+|mcp::[^:(),;]+"
)
_PATTERN_LISTS = attrgetter(*_PATTERN_KEYS)


class Origin(Struct, frozen=True):
    """Where a profile was written."""

    source: str = "Python"
    # From `behavior.read_only`, or `tools/<pattern>`, to its line.
    lines: dict[str, int] = {}
    # "python", "path", or the scope of a `Place`.
    scope: str = "python"
    trusted: bool = True
    # The product whose format the file is in.
    dialect: str = "remit"
    # The file of each of those lines that lies in a settings file of that product.
    sources: dict[str, str] = {}

    def where(self, key: str = "", item: str = "") -> str:
        for label in (f"{key}/{item}", key, key.partition(".")[0]):
            if line := self.lines.get(label):
                return f"{self.sources.get(label, self.source)}:{line}"
        return self.source


def parse_fields(written: Mapping[str, Any], origin: Origin) -> Fields:
    """Check the fields of a profile, or raise `ConfigError` with the line."""
    values = dict(written)
    for key in values.keys() & NAME_LISTS:
        values[key] = _as_list(values[key], split=True)
    for section in values.keys() & SECTIONS:
        values[section] = _section(section, values[section], origin)
    if isinstance(rules := values.get("rules", ()), list | tuple) and rules:
        values["rules"] = [
            _rule(rule, origin.where("rules", str(n))) for n, rule in enumerate(rules, 1)
        ]
    if "secrets" in values and isinstance(secrets := values["secrets"] or {}, Mapping):
        values["secrets"] = {name: _as_list(hosts, split=True) for name, hosts in secrets.items()}
    if isinstance(chosen := values.get("model_settings"), Mapping) and "fallback" in chosen:
        values["model_settings"] = {**chosen, "fallback": _as_list(chosen["fallback"], split=True)}
    for key in values.keys() & {"max_tokens", "max_cost", "audit_database"}:
        if values[key] is None:
            raise ConfigError(f"{origin.where(key)}: `{key}` is blank.")
    try:
        fields = msgspec.convert(values, Fields)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        key = re.sub(r"\[\d+\]|`", "", place)
        problem = problem.replace("Object missing required field", "missing the field")
        subject = f"`{key}`: " if key else ""
        raise ConfigError(f"{origin.where(key or 'name')}: {subject}{problem}") from None
    _check_values(fields, origin)
    return fields


def _as_list(value: Any, *, split: bool) -> Any:
    """A blank is an empty list, and one string is a list of one, or of several with commas."""
    if value is None:
        return []
    if isinstance(value, str):
        return [part.strip() for part in (value.split(",") if split else [value]) if part.strip()]
    return value


def _rule(written: Any, where: str) -> RuleFields:
    keys = RuleFields.__struct_fields__
    if not isinstance(written, Mapping) or ("deny" in written) == ("ask" in written):
        raise ConfigError(
            f"{where}: a rule has either `deny` or `ask`, with the tools that it binds."
        )
    for key in written.keys() - keys:
        hint = did_you_mean(str(key), keys)
        raise ConfigError(f"{where}: a rule has no key `{key}`; it has {', '.join(keys)}.{hint}")
    values = dict(written)
    for key in values.keys() & {"deny", "ask", "exempt", "after"}:
        names = _as_list(values[key], split=True)
        values[key] = [
            getattr(each, "id", each)
            for each in (names if isinstance(names, list | tuple) else [names])
        ]
    if blank := [key for key, value in values.items() if not value]:
        raise ConfigError(f"{where}: the rule's `{blank[0]}` is blank.")
    try:
        rule = msgspec.convert(values, RuleFields)
        msgspec.json.encode(rule)
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        raise ConfigError(f"{where}: {str(error).replace('`$.', '`')}") from None
    for pattern in (*rule.deny, *rule.ask, *rule.exempt, *rule.after):
        if not _TOOL_PATTERN.fullmatch(pattern):
            raise ConfigError(
                f"{where}: {pattern!r} is not one tool. Put arguments in `when` or `unless`."
            )
    return rule


def _section(name: str, value: Any, origin: Origin) -> Any:
    if isinstance(value, Behavior):
        return msgspec.structs.asdict(value)
    if not isinstance(value, Mapping):
        known = ", ".join(SECTIONS[name].__struct_fields__)
        raise ConfigError(f"{origin.where(name)}: `{name}` must hold some of the keys {known}.")
    for key in value:
        if key not in (keys := SECTIONS[name].__struct_fields__):
            raise ConfigError(
                f"{origin.where(f'{name}.{key}')}: `{name}` has no key `{key}`; it has "
                f"{', '.join(keys)}.{did_you_mean(str(key), keys)}"
            )
    if name == "behavior":
        return dict(value)
    for key, item in value.items():
        if name == "commands" and isinstance(item, str) and "," in item:
            where = origin.where(f"commands.{key}")
            raise ConfigError(f"{where}: a command can hold a comma, so write `{key}` as a list.")
    return {key: _as_list(item, split=name == "paths") for key, item in value.items()}


def check_length(count: int, key: str, where: str) -> None:
    """Each pattern that matches nothing costs a search for the name that it meant."""
    if count > MAX_PATTERNS:
        raise ConfigError(f"{where}: `{key}` is over the limit of {MAX_PATTERNS:,} entries.")


def check_lengths(fields: object, origin: Origin) -> None:
    """Hold each list of a file's profile to the limit."""
    for key, patterns in zip(_PATTERN_KEYS, _PATTERN_LISTS(fields), strict=True):
        if patterns and len(patterns) > MAX_PATTERNS:
            check_length(len(patterns), key, origin.where(key))


def _check_values(fields: Fields, origin: Origin) -> None:
    if fields.unconfined and (fields.behavior.read_only or fields.behavior.no_network):
        raise ConfigError(
            f"{origin.where('unconfined')}: `unconfined` runs commands outside the sandbox, so it "
            "cannot go with read_only or no_network."
        )
    if (address := fields.audit_database) is not None and (
        not re.match(r"postgres(ql)?://", address) or re.search(r"//[^/]*:.*@|password=", address)
    ):
        raise ConfigError(
            f"{origin.where('audit_database')}: `audit_database` is a postgresql:// address with "
            "no password, since agents can read this file. Put the password in ~/.pgpass."
        )
    for name, hosts in (fields.secrets or {}).items():
        if (
            not re.fullmatch(r"[A-Za-z_]\w*", name)
            or not hosts
            or any(h.strip("*.:") == "" for h in hosts)
        ):
            raise ConfigError(
                f"{origin.where('secrets')}: write each secret as a variable's name with the hosts "
                "that may receive it, such as `GITHUB_TOKEN: [api.github.com]`."
            )
    for key, pattern in _patterns(fields):
        problem = ""
        if len(pattern) > MAX_PATTERN:
            limit = f"the limit of {MAX_PATTERN:,} characters"
            raise ConfigError(f"{origin.where(key, pattern)}: an entry of `{key}` is over {limit}.")
        if not pattern.strip() or "\0" in pattern:
            problem = "is blank or holds a NUL"
        elif key == "deny" and not _TOOL_PATTERN.fullmatch(pattern):
            problem = (
                "is not one tool, so it would deny nothing. Write `shell_exec` or "
                "`mcp::server::tool`, part tools with commas, and put commands in `commands.deny`"
            )
        elif key.endswith("hosts") and re.search(r"[/\s@]", pattern):
            problem = "is not a host; write `example.com`, `*.example.com` or `localhost:8000`"
        elif key.startswith("paths") and re.search(r"^!|\{[^{,]*,[^{]*\}|\?|^\$", pattern):
            problem = "would match only that very name; in a path only `*` and `**` are special"
        if problem:
            raise ConfigError(f"{origin.where(key, pattern)}: `{key}`: {pattern!r} {problem}.")


def _patterns(fields: Fields) -> Iterator[tuple[str, str]]:
    for key, patterns in zip(_PATTERN_KEYS, _PATTERN_LISTS(fields), strict=True):
        if patterns:
            yield from ((key, pattern) for pattern in patterns)
    for hosts in (fields.secrets or {}).values():
        yield from (("secrets.hosts", host) for host in hosts)
