"""Read and write git's config format. Git itself does the reading, so the two cannot disagree."""

import os
import re
import subprocess
from collections.abc import Iterable
from functools import lru_cache

# A key, with its section and name in lower case, and its value. A bare key has the value "true".
type Setting = tuple[str, str]

_SWITCH = re.compile(r"true|false|yes|no|on|off|-?\d{1,4}[kmg]?", re.I)


@lru_cache(64)
def parse(git: str, text: bytes) -> tuple[Setting, ...]:
    """Follow no include. Raise `ValueError`, with git's words, for text that git would refuse."""
    done = subprocess.run(
        [git, "config", "--file", "-", "--no-includes", "--list", "-z"],
        input=text,
        capture_output=True,
        cwd="/",
        env={"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": os.devnull},
    )
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").strip())
    entries = (entry.partition("\n") for entry in os.fsdecode(done.stdout).split("\0")[:-1])
    return tuple((key, value if given else "true") for key, given, value in entries)


def dump(settings: Iterable[Setting]) -> bytes:
    lines, latest = [], ""
    for key, value in settings:
        group, _, name = key.rpartition(".")
        if group != latest:
            section, dot, subsection = group.partition(".")
            lines.append(f"[{section} {_quoted(subsection)}]\n" if dot else f"[{section}]\n")
            latest = group
        lines.append(f"\t{name} = {_quoted(value)}\n")
    return os.fsencode("".join(lines))


def is_switch(value: str) -> bool:
    """Tell whether a value is a boolean or a small number."""
    return bool(_SWITCH.fullmatch(value))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'
