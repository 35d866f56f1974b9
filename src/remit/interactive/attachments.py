"""Attach the files that a prompt names. The gate reads them, so the profile's limits hold."""

import os
import re
from collections.abc import Iterable

from remit.engine.session import Session

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n\0]+)"|([^\s\0]+))')
_HEADING = "\n\nAttached, "


def mentions(prompt: str, workspace: str) -> list[str]:
    """The paths after `@`. A word that names no file, such as a decorator, is only text."""
    found = []
    for quoted, word in _MENTION.findall(prompt):
        paths = (quoted,) if quoted else (word, word.rstrip(".,;:!?)"))
        found += [path for path in paths if path and os.path.exists(_full(path, workspace))][:1]
    return found


async def with_attachments(session: Session, prompt: str, paths: Iterable[str]) -> str:
    for path in dict.fromkeys(paths):
        tool = "file_list" if os.path.isdir(_full(path, session.grant.workspace)) else "file_read"
        result = await session.gate.invoke(tool, {"path": path}, f"attach-{os.urandom(4).hex()}")
        prompt += f"{_HEADING}{path}:\n{result.text}"
    return prompt


def without_attachments(prompt: str) -> str:
    return prompt.partition(_HEADING)[0]


def _full(path: str, workspace: str) -> str:
    return os.path.join(workspace, os.path.expanduser(path))
