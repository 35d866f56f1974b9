"""The loop guard: notice a model that repeats calls and learns nothing from them."""

import msgspec
from msgspec.structs import replace

from remit.core.errors import Stopped
from remit.core.messages import Text, ToolCall, ToolMessage

TELL_AT, STOP_AT = 3, 10
ADVICE = (
    "[You have made this very call {times} times with this very result, and nothing new in "
    "between. Try something else, or say what stops you. The run ends at {most}.]"
)


class Repeats:
    """Counts identical calls with identical results. A result that is new starts every count
    again, so polling that makes progress goes on, and so do the same tests after each edit."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._counts: dict[int, int] = {}
        self._this_turn: set[int] = set()
        self._stuck_on = ""

    def note(self, call: ToolCall, result: ToolMessage) -> ToolMessage:
        """Return the result, with advice if it is time for that."""
        key = hash((call.name, _canonical(call.arguments), result.content))
        if key not in self._seen:
            self._seen.add(key)
            self._counts.clear()
            self._stuck_on = ""
        # The model has seen no result of its present turn.
        times = self._counts[key] = self._counts.get(key, 0) + (key not in self._this_turn)
        self._this_turn.add(key)
        if times >= STOP_AT:
            self._stuck_on = call.name
        if times < TELL_AT:
            return result
        advice = Text(ADVICE.format(times=times, most=STOP_AT))
        return replace(result, content=(*result.content, advice))

    def end_turn(self) -> None:
        self._this_turn.clear()
        if name := self._stuck_on:
            raise Stopped(
                f"Stopped: the model called {name[:100]} {STOP_AT} times with the same arguments "
                "and the same result.",
                "loop",
            )


def _canonical(arguments: str) -> bytes | str:
    try:
        return msgspec.json.encode(msgspec.json.decode(arguments), order="sorted")
    except ValueError, msgspec.DecodeError, RecursionError:
        return arguments
