"""Judge a command line by a grant's `commands` rules, one simple command at a time."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from remit.core.errors import Refusal
from remit.core.patterns import wildcard
from remit.policy.limits import Allowlist, Limits, Rule
from remit.policy.shell.syntax import ASSIGNMENT, Command, Findings
from remit.policy.shell.words import MANY, ONE, has_hole
from remit.policy.shell.wrappers import examine, program_name

# These mark the edges of words, so that `git "status x"` is not `git status x`.
_START, _END = "\x03", "\x04"
_HOLES = re.compile(f"[{ONE}{MANY}]")
# Other variables can change what an allowed command runs: PATH, LD_PRELOAD, GIT_PAGER.
_HARMLESS = re.compile(
    r"(CI|LANG|LC_[A-Z]+|TZ|TERM|COLUMNS|NO_COLOR|FORCE_COLOR|RUST_BACKTRACE|PYTHONUNBUFFERED"
    r"|PYTHONDONTWRITEBYTECODE)=[\w.+-]*(/\w+)*"
)
_SHELL_VARIABLE = re.compile(r"(?!npm_|\w*_proxy)[a-z_][a-z0-9_]*\+?=")


class _Pattern(NamedTuple):
    variables: tuple[str, ...]
    words: tuple[str, ...]


def judge_command(command: str, grant: Limits) -> Rule | None:
    """Return the `ask` rule that needs approval, or nothing. Raise `Refusal` if it may not run."""
    allowlists = [allowed for allowed in grant.commands_allow if "*" not in allowed.patterns]
    if not (allowlists or grant.commands_ask or grant.commands_deny):
        return None
    found = examine(command)
    for rule, reason in _caught(found, grant.commands_deny):
        raise Refusal(reason, "commands.deny", rule.source)
    unlisted = None
    for allowed in allowlists:
        try:
            _require_allowed(found, allowed)
        except Refusal:
            if not allowed.asks:
                raise
            unlisted = Rule("*", allowed.source)
    if found.unknowns and grant.commands_deny:
        rule = grant.commands_deny[0]
        reason = f"the command could hide `{rule.pattern}`: {found.unknowns[0]}. Write it plainly"
        raise Refusal(reason, "commands.deny", rule.source)
    for rule, _ in _caught(found, grant.commands_ask):
        return rule
    return grant.commands_ask[0] if found.unknowns and grant.commands_ask else unlisted


def _caught(found: Findings, rules: Sequence[Rule]) -> Iterator[tuple[Rule, str]]:
    """Yield the rules that a command matches, or would match for some value of its holes."""
    for command in found.commands if rules else ():
        if command.words and has_hole(program_name(command.words[0])):
            continue  # It is among the unknowns.
        names = {name for word in command.words[:1] for name in (word, program_name(word))}
        texts = [_text((n, *command.words[1:]), MANY) for n in names if not has_hole(n)] or [""]
        for rule in rules:
            pattern = _pattern(rule.pattern)
            wanted = _text(pattern.words, "*") or "*"
            if not any(pattern) or not all(
                any(_could_match(each, variable) for variable in command.variables)
                for each in pattern.variables
            ):
                continue
            if any(wildcard(wanted, text) for text in texts):
                yield rule, f"`{_show(command)}` matches `{rule.pattern}`"
            elif any(_could_match(wanted, text) for text in texts):
                reason = f"`{_show(command)}` could match `{rule.pattern}`. Write it out in full"
                yield rule, reason


def _could_match(pattern: str, text: str) -> bool:
    if not has_hole(text):
        return wildcard(pattern, text)
    if "*" not in pattern:
        return wildcard(_HOLES.sub("*", text), pattern)
    (head, *middle, tail), known = pattern.split("*"), _HOLES.split(text)
    if not (tail.endswith(known[-1]) or known[-1].endswith(tail)):
        return False
    # A later hole is not taken for the middle, or `git * push *` would stop `git add $file`.
    return head.startswith(known[0].removesuffix(_START)) or (
        known[0].startswith(head) and all(piece in text for piece in middle)
    )


def _require_allowed(found: Findings, allowed: Allowlist) -> None:
    for reason in found.unknowns + found.doubts:
        reason = f"the command cannot be checked against the allowed commands: {reason}"
        raise Refusal(reason, "commands.allow", allowed.source)
    patterns = [_pattern(pattern) for pattern in allowed.patterns]
    for command in found.commands:
        if not _allows(patterns, command):
            listed = ", ".join(allowed.patterns) or "none"
            reason = f"`{_show(command)}` is not among the allowed commands ({listed})"
            raise Refusal(reason, "commands.allow", allowed.source)


def _allows(patterns: list[_Pattern], command: Command) -> bool:
    anywhere = [each for pattern in patterns if not pattern.words for each in pattern.variables]
    unlisted = [
        variable
        for variable in command.variables
        if not _HARMLESS.fullmatch(variable)
        and not (_SHELL_VARIABLE.match(variable) and not command.words)
        and not any(wildcard(each, variable) for each in anywhere)
    ]
    if not command.words:
        return not unlisted
    return any(
        _matches(pattern, command.words)
        and all(any(wildcard(p, v) for p in pattern.variables) for v in unlisted)
        and all(any(wildcard(p, v) for v in command.variables) for p in pattern.variables)
        for pattern in patterns + _spelt_out(patterns, command.wrapper)
    )


def _spelt_out(patterns: list[_Pattern], wrapper: Command | None) -> list[_Pattern]:
    """`sudo systemctl status *` allows `systemctl status *` under that sudo; `sudo *` adds none."""
    if wrapper is None:
        return []
    return [
        _pattern(shlex.join(pattern.words[start:]))
        for pattern in patterns + _spelt_out(patterns, wrapper.wrapper)
        if _matches(pattern, wrapper.words)
        for start in range(1, len(pattern.words))
        if "*" not in pattern.words[start]
    ]


def _matches(pattern: _Pattern, words: Sequence[str]) -> bool:
    """No character of a pattern equals a hole, so only a `*` can cover one."""
    if not pattern.words or (words[0] in ("<", ">") and pattern.words[0] != words[0]):
        return False
    if words[0] == ">" and pattern.words != (">", "*"):
        # `> out/*` must not reach `out/../x`.
        path = "".join(words[1:])
        if has_hole(path) or ".." in path.split("/"):
            return False
    return wildcard(_text(pattern.words, "*"), _text(words, MANY))


@lru_cache(maxsize=4096)
def _pattern(pattern: str) -> _Pattern:
    try:
        words = shlex.split(pattern)
    except ValueError:  # A lone quote is an ordinary character.
        words = pattern.split()
    count = next((n for n, word in enumerate(words) if not ASSIGNMENT.match(word)), len(words))
    return _Pattern(tuple(words[:count]), tuple(words[count:]))


def _text(words: Sequence[str], gap: str) -> str:
    """A word that is all gap gets no edges, since it may stand for no word at all."""
    return "".join(gap if word and not word.strip(gap) else _START + word + _END for word in words)


def _show(command: Command) -> str:
    text = _HOLES.sub("…", " ".join(command.variables + command.words))
    return text if len(text) <= 200 else text[:200] + "…"
