"""Look inside the commands that run other commands: `sudo`, `xargs`, `bash -c` and their kind."""

import re
from collections.abc import Sequence
from getopt import GetoptError, getopt
from itertools import pairwise, takewhile
from typing import NamedTuple

from remit.policy.shell.syntax import ASSIGNMENT, KEYWORDS, MAX_NESTING, Command, Findings
from remit.policy.shell.words import MANY, ONE, Unreadable, has_hole


class _Usage(NamedTuple):
    """Options in getopt's notation. Those left out, such as `env -S`, make a line unreadable."""

    short: str = ""
    long: str = ""
    # Arguments between the options and the command.
    operands: int = 0


_WRAPPERS = {
    "builtin": _Usage(),
    "busybox": _Usage(),
    "chroot": _Usage("", "userspec= groups= skip-chdir", 1),
    "command": _Usage("pvV"),
    "doas": _Usage("nu:"),
    "env": _Usage("i0vu:C:", "ignore-environment null unset= chdir="),
    "exec": _Usage("cla:"),
    "flock": _Usage("sxenouFw:E:", "shared exclusive nonblock close timeout= wait=", 1),
    "ionice": _Usage("tc:n:", "class= classdata= ignore"),
    "nice": _Usage("n:0123456789", "adjustment="),
    "nohup": _Usage(),
    "setsid": _Usage("cfw", "ctty fork wait"),
    "stdbuf": _Usage("i:o:e:", "input= output= error="),
    "sudo": _Usage("AbEHklnPSvu:g:p:D:", "user= group= non-interactive preserve-env set-home"),
    "taskset": _Usage("ac", "all-tasks cpu-list", 1),
    "time": _Usage("pvqf:", "portability verbose quiet format="),
    "timeout": _Usage("vk:s:", "foreground preserve-status verbose kill-after= signal=", 1),
    "watch": _Usage("bcdegtn:", "interval= no-title color"),
    "xargs": _Usage(
        "0rtxa:d:E:I:L:n:P:s:", "null no-run-if-empty verbose delimiter= max-args= max-procs="
    ),
}
_SHELLS = frozenset(("bash", "sh", "dash", "ash", "ksh", "zsh", "rbash"))
_DECLARERS = frozenset(("export", "declare", "typeset", "local", "readonly", "unset"))
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
# These evaluate their arguments, or change what a name runs.
_EVALUATORS = frozenset(
    (
        "let",
        "mapfile",
        "readarray",
        "getopts",
        "compgen",
        "complete",
        "enable",
        "hash",
        "fc",
        "shopt",
    )
)


def program_name(word: str) -> str:
    """Some file systems ignore case, so `/bin/RM` may be `rm`."""
    return (word if MANY in word else word.rpartition("/")[2]).lower()


def examine(line: str) -> Findings:
    """Find every command that a line would run, those inside wrappers included."""
    found = Findings()
    try:
        found.read(line)
    except Unreadable as error:
        found.unknowns.append(str(error))
    # The list grows as wrappers are opened.
    for command in found.commands:
        try:
            if command.words:
                _open(command, found)
        except Unreadable as error:
            found.unknowns.append(str(error))
    return found


def _open(command: Command, found: Findings) -> None:
    name, arguments = program_name(command.words[0]), command.words[1:]
    depth, outer = 0, command.wrapper
    while outer:
        depth, outer = depth + 1, outer.wrapper
    if depth > MAX_NESTING:
        raise Unreadable(f"it nests over {MAX_NESTING} deep")
    if has_hole(name):
        raise Unreadable("the name of a command is known only when it runs")
    if name == "find":
        _find(command, found)
    elif name in _WRAPPERS and name != "watch":
        _run(name, command, found)
    for script in _scripts(name, arguments):
        if has_hole(script):
            raise Unreadable(f"what `{name}` would run is known only when it runs")
        found.read(script, command)
    for variable in _assigned(name, arguments):
        found.add(Command((), (variable,), command))
    if _evaluates(name, arguments):
        found.doubts.append(f"`{name}` could evaluate its arguments")


def _options(
    name: str, arguments: Sequence[str], usage: _Usage
) -> tuple[dict[str, str], list[str]]:
    try:
        options, rest = getopt(list(arguments), usage.short, usage.long.split())
    except GetoptError as error:
        raise Unreadable(f"`{name}` has the option `{error.opt}`, which is not judged") from None
    own = arguments[: len(arguments) - len(rest) + usage.operands]
    operands = rest[: usage.operands]
    if MANY in "".join(own) or any(word.startswith(ONE) for word in operands):
        raise Unreadable(f"the options of `{name}` are known only when it runs")
    return dict(options), rest[usage.operands :]


def _run(name: str, command: Command, found: Findings) -> None:
    if command.words[1:] in (("--help",), ("--version",)):
        return
    options, words = _options(name, command.words[1:], _WRAPPERS[name])
    if name == "command" and options.keys() & {"-v", "-V"}:
        return
    variables = []
    while words and name in ("env", "sudo", "time") and MANY not in words[0]:
        if not (ASSIGNMENT.match(words[0]) or (name == "env" and "=" in words[0])):
            break
        variables.append(words.pop(0))
    if name == "xargs":
        words = words or ["echo"]
        if has_hole(placeholder := options.get("-I", "")):
            raise Unreadable("the options of `xargs` are known only when it runs")
        if placeholder:
            words = [word.replace(placeholder, ONE) for word in words]
        # A later -L or -n cancels -I.
        if not placeholder or options.keys() & {"-L", "-n", "--max-args"}:
            words.append(MANY)
    if words and (words[0] in KEYWORDS or words[0].startswith("-")):
        raise Unreadable(f"`{words[0]}` after `{name}` is not judged")
    if words or variables:
        found.add(Command(tuple(words), tuple(variables), command))


def _find(command: Command, found: Findings) -> None:
    arguments = command.words[1:]
    unknown = [index for index, word in enumerate(arguments) if word.lstrip("-").startswith(ONE)]
    # An action needs two unknown words, or one and a terminator.
    if MANY in "".join(arguments) or (
        unknown and (len(unknown) > 1 or {";", "+"} & set(arguments[unknown[0] :]))
    ):
        found.doubts.append("an argument of `find` that is known only later could be `-exec`")
    words: list[str] | None = None
    for before, word in zip(command.words, arguments, strict=False):
        if words is None:
            words = [] if word in _FIND_ACTIONS else None
        elif word == ";" or (word == "+" and before == "{}"):
            found.add(Command(tuple(words), (), command))
            words = None
        elif word in _FIND_ACTIONS:
            # The first may have been the value of a test, as in `-name -exec`.
            raise Unreadable("the actions of `find` cannot be told apart")
        else:
            words.append(word.replace("{}", MANY if word == "{}" else ONE))
    if words:
        found.add(Command(tuple(words), (), command))


def _scripts(name: str, arguments: Sequence[str]) -> list[str]:
    """Return the arguments that a shell will read as commands."""
    if name in _SHELLS:
        return _shell_script(name, list(arguments))
    if name == "watch":
        return [" ".join(_options(name, arguments, _WRAPPERS[name])[1])]
    if name in ("su", "runuser"):
        raise Unreadable(f"what `{name}` would run is not judged")
    if arguments and arguments[0] == "--":
        arguments = arguments[1:]
    if name == "eval":
        return [" ".join(arguments)]
    if name == "trap":
        return [word for word in arguments[:1] if word not in ("-", "-p", "-l")]
    if name == "alias":
        return [f'{w.partition("=")[2] or w} "$@"' for w in arguments if "=" in w or has_hole(w)]
    if name in ("source", ".") and arguments:
        _require_file(name, arguments[0])
    return []


def _shell_script(name: str, words: list[str]) -> list[str]:
    letters = ""
    while words and words[0].startswith(("-", "+")):
        option = words.pop(0)
        if option in ("--version", "--help"):
            return []
        if option in ("-", "--"):
            break
        if not re.fullmatch(r"[-+][ceuxvlnfsE]*o?|--(norc|noprofile|login|posix)", option):
            raise Unreadable(f"`{name}` has an option that is not judged")
        if not option.startswith("--"):
            letters += option
            if option.endswith("o") and words and words.pop(0) not in ("pipefail", "errexit"):
                raise Unreadable(f"`{name}` has an option that is not judged")
    if "c" in letters:
        return words[:1]
    _require_file(name, words[0] if words and "s" not in letters else "/dev/stdin")
    return []


def _require_file(name: str, script: str) -> None:
    if script.startswith(("/dev/", "/proc/")) or has_hole(program_name(script)):
        raise Unreadable(f"`{name}` would read commands that are known only when it runs")


def _assigned(name: str, arguments: Sequence[str]) -> list[str]:
    if name == "read":
        options, names = _options(name, arguments, _Usage("ersa:d:i:n:N:p:t:u:"))
        return [f"{each}={ONE}" for each in [*names, options.get("-a", "")] if each]
    if name in _DECLARERS:
        names = [word for word in arguments if not word.startswith(("-", "+"))]
        return [word if "=" in word else f"{word}={ONE}" for word in names]
    return []


def _evaluates(name: str, arguments: Sequence[str]) -> bool:
    """Bash runs the substitution in a name such as `a[$(x)]`, even when it was quoted."""
    if name in (*_DECLARERS, "test", "[") and MANY in "".join(arguments):
        return True
    if name in _DECLARERS:
        options = [word for word in arguments if word.startswith(("-", "+"))]
        values = [word.partition("=")[2] for word in arguments]
        return any(not re.fullmatch(r"[-+][xrpgv]+", option) for option in options) or any(
            value.startswith("(") or (name != "export" and value.startswith((ONE, MANY)))
            for value in values
        )
    if name == "printf":
        return bool(arguments) and arguments[0].startswith(("-v", ONE, MANY, f"-{ONE}", f"-{MANY}"))
    if name == "set":
        # These options change how later lines are read.
        flags = takewhile(lambda word: word != "--", arguments)
        return any(has_hole(w) or re.match(r"-\w*[kH]|keyword|hist", w) for w in flags)
    if name == "wait":
        return any(re.match(f"-.*[p{ONE}{MANY}]", word) for word in arguments)
    if name in ("test", "["):
        return any(
            (flag == "-v" or ONE in flag) and ("[" in operand or ONE in operand)
            for flag, operand in pairwise(arguments)
        )
    return name in _EVALUATORS
