"""What a back end needs to know to show one program copies in place of secret files."""

from collections.abc import Callable

from msgspec import Struct, field


def _nothing(*arguments: object) -> None:
    pass


class Cover(Struct, frozen=True, kw_only=True):
    # From each secret file's real path to that of its copy.
    copies: dict[str, str] = field(default_factory=dict)
    # Those that the program may change.
    writable: frozenset[str] = frozenset()
    # Whether it can read a secret file that has no copy, so that it must not connect unasked.
    exposed: bool = False
    # Turn a file into an ordinary one that holds only the placeholders.
    uncover: Callable[[str], None] = _nothing
    # Give a file new content, as if the program had written it to the copy.
    replace: Callable[[str, bytes], None] = _nothing
