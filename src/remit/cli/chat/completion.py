"""Complete a `/command`, a profile's name, and a path after `@`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

MAX_CHOICES = 200


class ChatCompleter(Completer):
    def __init__(
        self, workspace: str, commands: Mapping[str, str], profiles: Callable[[], Iterable[str]]
    ) -> None:
        """`commands` maps each name to what it does."""
        self._workspace = workspace
        self._commands = commands
        self._profiles = profiles

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        before, _space, word = document.text_before_cursor.replace("\n", " ").rpartition(" ")
        choices: Iterable[str] = ()
        if word.startswith("@"):
            choices = self._paths(word[1:])
        elif before == "/profile":
            choices = (name for name in self._profiles() if name.startswith(word))
        elif word.startswith("/") and not before:
            choices = (name for name in self._commands if name.startswith(word))
        # A cloned project chooses these names.
        for choice in islice(filter(str.isprintable, choices), MAX_CHOICES):
            yield Completion(choice, -len(word), display_meta=self._commands.get(choice))

    def _paths(self, typed: str) -> Iterator[str]:
        folder, start = os.path.split(typed)
        full = os.path.join(self._workspace, os.path.expanduser(folder))
        with suppress(OSError, ValueError):
            for name in sorted(os.listdir(full)):
                if name.lower().startswith(start.lower()) and (start or name[0] != "."):
                    path = os.path.join(folder, name) + "/" * os.path.isdir(f"{full}/{name}")
                    yield f'@"{path}"' if " " in path else f"@{path}"
