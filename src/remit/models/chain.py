"""What holds for every adapter: an empty reply is never an answer."""

from collections.abc import Sequence

from msgspec.structs import replace

from remit.core.errors import ModelError
from remit.core.events import Emit, Event, Notice, TextDelta, discard
from remit.core.messages import AssistantMessage, Message, Text, Usage, UserMessage
from remit.core.protocols import Chat, Model
from remit.core.tool import ToolSpec

_REMINDER = (
    AssistantMessage(),
    UserMessage((Text("Your reply was empty. Go on with the task, or give your answer."),)),
)
# What follows the history on each try. An empty reply is often chance, so the first repeat is
# exact. A model that took its turn to be over does the same again, until it is told.
_TRIES = ((), (), _REMINDER)


class ModelChain:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.name = model.name
        self.context_window = model.context_window
        self.max_tools = model.max_tools

    def chat(self, system: str, tools: Sequence[ToolSpec]) -> Chat:
        return _Chat(self.name, self.model.chat(system, tools))


class _Chat:
    def __init__(self, name: str, chat: Chat) -> None:
        self._name = name
        self._chat = chat

    async def reply(self, history: Sequence[Message], emit: Emit) -> AssistantMessage:
        spent, problem = Usage(), ""
        for ending in _TRIES:
            if problem:
                emit(Notice(f"{problem}. Asking again."))
            output = emit if emit is discard else _Output(emit)
            reply = await self._chat.reply([*history, *ending] if ending else history, output)
            if reply.calls or reply.text.strip():
                return replace(reply, usage=spent + reply.usage, discarded=spent.total)
            spent += reply.usage
            why = "reached its output limit with no answer" if reply.cut_short else "was empty"
            problem = f"{self._name}: its reply {why}"
        raise ModelError(f"{problem} ({len(_TRIES)} tries)")


class _Output:
    """Passes events on, but holds blank text until words follow, so an empty reply shows none."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._blank: list[str] = []
        self.has_text = False

    def __call__(self, event: Event) -> None:
        if not self.has_text and isinstance(event, TextDelta):
            self._blank.append(event.text)
            if not event.text.strip():
                return
            self.has_text, event = True, TextDelta("".join(self._blank))
        self._emit(event)
