"""The tools that have given a result to an agent, its parents or its children."""

from collections.abc import Callable


class UsedTools:
    """Rules with `after` read it. Agents in one process share it, and others follow it."""

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.followers: list[Callable[[str], None]] = []

    def add(self, tool_id: str) -> None:
        if tool_id and tool_id not in self.ids:
            self.ids.add(tool_id)
            for follow in self.followers:
                follow(tool_id)
