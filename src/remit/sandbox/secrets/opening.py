"""Give a session's `Secrets` the sandbox's finder, which is loaded only if a search needs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from remit.core.settings import Folders
from remit.masking.secrets import Secrets
from remit.policy.grant import Grant

if TYPE_CHECKING:
    from remit.sandbox.finder import Finder


@contextmanager
def open_secrets(grant: Grant, folders: Folders) -> Iterator[Secrets]:
    @cache
    def finder() -> Finder:
        from remit.masking.names import PATTERNS
        from remit.sandbox.finder import Finder

        return Finder(PATTERNS, forbids=True, nested=True, memory=folders.listings)

    try:
        yield Secrets(grant, folders.data, lambda folder: finder().find(folder))
    finally:
        # With the finder go the kernel's watches.
        finder.cache_clear()
