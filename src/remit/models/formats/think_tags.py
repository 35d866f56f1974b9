"""Separate the reasoning that open models write between tags, at the start of their text."""

from collections.abc import Callable

_TAGS = ("<think>", "<thinking>", "<thought>")


class ThinkTagSplitter:
    """Takes a reply's text in pieces that may be cut anywhere, even inside a tag."""

    def __init__(self, say: Callable[[str], None], think: Callable[[str], None]) -> None:
        self._say, self._think = say, think
        # Text that may turn out to be the start of a tag.
        self._held = ""
        self._end_tag = ""
        # Each stage hands over to the next by replacing this.
        self.feed: Callable[[str], None] = self._at_start

    def _at_start(self, text: str) -> None:
        self._held += text
        start = self._held.lstrip()
        if tag := next((tag for tag in _TAGS if start.startswith(tag)), None):
            self._held, self._end_tag, self.feed = "", f"</{tag[1:]}", self._in_reasoning
            self.feed(start.removeprefix(tag))
        elif len(self._held) > 100 or not any(tag.startswith(start) for tag in _TAGS):
            self.close()
            self.feed = self._say

    def _in_reasoning(self, text: str) -> None:
        thought, ended, rest = (self._held + text).partition(self._end_tag)
        before, bracket, after = thought.rpartition("<")
        self._held = ""
        if not ended and bracket and self._end_tag.startswith(bracket + after):
            thought, self._held = before, bracket + after
        self._think(thought)
        if ended:
            self.feed = self._after_reasoning
            self.feed(rest)

    def _after_reasoning(self, text: str) -> None:
        if text := text.lstrip():
            self.feed = self._say
            self._say(text)

    def close(self) -> None:
        held, self._held = self._held, ""
        (self._think if self._end_tag else self._say)(held)
