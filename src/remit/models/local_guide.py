"""Guide rails for the embedded model, which otherwise invents paths and optional arguments."""

import re
from collections.abc import Sequence

from remit.core.messages import Message, ToolMessage, UserMessage
from remit.models.schemas import Schema

_READER = "file_read"
_SEARCHER = "file_search"
_FINDERS = (_SEARCHER, "file_glob", "file_list")
# A quoted name, a word with a dot or a slash in it, or one like Makefile or LICENSE.
_PATH = (
    r"[`'\"]([^`'\"\n]{1,200}\.\w+)[`'\"]"
    r"|([\w./~-]{0,200}[./][\w-]+|\b[A-Z]\w*file\b|\b[A-Z]{6,}\b)"
)
# A finder's line is `path:number:text`, `path size` or `path`. Its remarks are in brackets.
_FOUND_PATH = r"(?m)^([^\s:\[][^:\n]{0,200}?)(?<!/)(?::\d+:| \d+$|$)"
_WORD = r"\w{3,}"
_FILLER = {
    *("the", "and", "for", "with", "from", "this", "that", "does", "are", "can", "you", "about"),
    *("how", "what", "where", "which", "who", "why", "when", "work", "works", "used", "please"),
    *("summarize", "summarise", "explain", "describe", "find", "search", "show", "tell"),
    *("repo", "repository", "project", "code", "codebase", "library", "file", "files"),
}
_SIDE_FILE = r"(?i)(?:^|/)(?:tests?[/_]|changelog|changes|history|news)"
_FILES_SHOWN = 4
_MOST_CHOICES = 200
_LONGEST_REQUEST = 10_000


def _only_reads(name: str) -> bool:
    return name in (_READER, *_FINDERS) or name.startswith("chats_")


def _is_file_text(message: Message) -> bool:
    return isinstance(message, ToolMessage) and message.name == _READER and not message.is_error


def must_answer(schemas: dict[str, Schema], history: Sequence[Message]) -> bool:
    """It has just read a file, and has no tool that could act on it."""
    return bool(history) and _is_file_text(history[-1]) and all(map(_only_reads, schemas))


def must_look(schemas: dict[str, Schema], history: Sequence[Message]) -> bool:
    """All that it can do is read, and it has not begun. Left alone, it would invent an answer."""
    has_begun = any(isinstance(message, ToolMessage) for message in history)
    return not has_begun and _SEARCHER in schemas and all(map(_only_reads, schemas))


def simplify(name: str, schema: Schema) -> Schema:
    """Keep only the required arguments of the tools that find and read."""
    if not _only_reads(name):
        return schema
    kept = {key: schema["properties"][key] for key in schema.get("required", ())}
    return {**schema, "properties": kept}


def cue(message: ToolMessage) -> str | None:
    """Say what to do after a result. Given a choice, the model reads the same file again."""
    if found_files(message):
        return f"Now use {_READER} on the file that best fits this:"
    if _is_file_text(message):
        return "Now answer this in plain words, from what you read:"
    return None


def shortlist(message: ToolMessage, request: str) -> str | None:
    """Show a search as one line from each of the likeliest files.

    The model takes one of the first paths that it sees, and a CPU reads each line slowly.
    """
    paths = found_files(message)
    if message.name != _SEARCHER or not paths:
        return None
    words = [word for word in re.findall(_WORD, request.lower()) if word not in _FILLER]

    def promise(path: str) -> tuple[bool, bool, int]:
        names = re.findall(r"[a-z]{3,}", path.lower().rpartition("/")[2].partition(".")[0])
        is_named = any(w.startswith(name) or name.startswith(w) for w in words for name in names)
        return not re.search(_SIDE_FILE, path), is_named, paths.count(path)

    best = sorted(dict.fromkeys(paths), key=promise, reverse=True)[:_FILES_SHOWN]
    lines = message.text.splitlines()
    return "\n".join(next(line for line in lines if line.startswith(p))[:160] for p in best)


def found_files(message: ToolMessage) -> list[str]:
    is_finding = message.name in _FINDERS and not message.is_error
    return re.findall(_FOUND_PATH, message.text) if is_finding else []


def ground(schemas: dict[str, Schema], history: Sequence[Message]) -> dict[str, Schema]:
    """Let the model search only for the user's words, and read only files that were named."""
    paths: list[str] = []
    terms: list[str] = []
    for message in reversed(history):
        if isinstance(message, UserMessage):
            text = message.text[:_LONGEST_REQUEST]
            paths += [quoted or bare for quoted, bare in re.findall(_PATH, text)]
            terms += [word for word in re.findall(_WORD, text) if word.lower() not in _FILLER]
        elif isinstance(message, ToolMessage):
            paths += found_files(message)
    grounded = dict(schemas)
    if _SEARCHER in schemas and terms:
        grounded[_SEARCHER] = _one_of("pattern", terms)
    if _READER in schemas and paths:
        grounded[_READER] = _one_of("path", paths)
    elif _READER in schemas and schemas.keys() & _FINDERS:
        del grounded[_READER]
    return grounded


def _one_of(argument: str, values: list[str]) -> Schema:
    choices = {"enum": list(dict.fromkeys(values))[:_MOST_CHOICES]}
    return {"type": "object", "properties": {argument: choices}, "required": [argument]}
