"""Tools that speak to the user: a question, and a list of steps."""

from typing import Literal, TypedDict

from remit.context.session import CallContext
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError
from remit.core.events import Question
from remit.core.tool import Tool, ToolResult, tool

MAX_OPTIONS = 20
MAX_TODOS = 200
_GO_ON = "Use your best judgement, and say what you assumed."
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "done": "[x]"}


@tool(effects=(), timeout=None, serial=True)
async def ask_user(
    context: CallContext, question: str, options: list[str] | None = None
) -> ToolResult:
    """Ask the user something that only they know, and wait for the answer."""
    session, options = context.session, options or []
    if not question.strip():
        raise ToolError("question is empty.")
    if len(options) > MAX_OPTIONS:
        raise ToolError(f"Offer at most {MAX_OPTIONS} options.")
    if session.asker is None:
        return ToolResult(f"Nobody is there to answer. {_GO_ON}", {"answer": None})
    asked = Question(context.call_id, question, options)
    session.emit(asked)
    answer = await call_off_loop(session.asker, asked)
    if answer is None or not str(answer).strip():
        return ToolResult(f"The user gave no answer. {_GO_ON}", {"answer": None})
    return ToolResult(str(answer), {"answer": answer})


class Todo(TypedDict):
    text: str
    status: Literal["pending", "in_progress", "done"]


@tool(effects=(), serial=True)
async def todo_write(context: CallContext, todos: list[Todo]) -> ToolResult:
    """Show the user your plan for a task of several steps. Send the whole list each time."""
    if len(todos) > MAX_TODOS:
        raise ToolError(f"A list has at most {MAX_TODOS} steps.")
    rows = [f"{_MARKS[todo['status']]} {' '.join(todo['text'].split())}" for todo in todos]
    context.progress("\n".join(rows))
    left = [todo for todo in todos if todo["status"] != "done"]
    summary = f"{len(todos) - len(left)} of {len(todos)} done."
    if left:
        current = min(left, key=lambda todo: todo["status"] != "in_progress")
        summary += f" Next: {current['text']}"
    return ToolResult(summary, {"todos": todos})


TOOLS: list[Tool] = [ask_user, todo_write]
