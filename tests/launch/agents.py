"""The real agents, a scripted model that speaks to all of them, and a network to keep them in."""

import fcntl
import json
import os
import shutil
import socket
import struct
from contextlib import contextmanager
from pathlib import Path

from tests.model_server import INPUT_TOKENS, OUTPUT_TOKENS, ModelServer, Raw, event

KEY = "dummy-key-that-no-agent-may-hold"
# `npm install` in this folder puts Claude Code and Codex here. The others are found on PATH.
INSTALLED = Path(__file__).parent / "node_modules/.bin"
PATH = os.pathsep.join([str(INSTALLED), os.environ["PATH"]])
# Each agent's provider, its arguments for any session, and those that come before one prompt.
AGENTS = {
    "claude": ("anthropic", [], ["-p"]),
    "codex": ("openai", [], ["exec"]),
    "gemini": ("gemini", ["-m", "gemini-3.1-pro-preview"], ["-p"]),
    "opencode": ("anthropic", ["-m", "anthropic/claude-sonnet-5-5"], ["run"]),
    "pi": ("anthropic", ["--model", "anthropic/claude-sonnet-5-6"], ["-p"]),
}
_SET_FLAGS, _UP = 0x8914, 1


def is_installed(agent):
    return bool(shutil.which(agent, path=PATH))


def headless(agent, prompt, *more):
    _, always, before = AGENTS[agent]
    return [*always, *before, *more, prompt]


@contextmanager
def loopback_only():
    """Move this thread, and all that it starts, to a new network. It takes root."""
    with open("/proc/thread-self/ns/net") as before:
        os.unshare(os.CLONE_NEWNET)
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
            yield
        finally:
            os.setns(before, os.CLONE_NEWNET)


def tool_lists(request):
    """Codex may list its tools among the input."""
    items = request.get("input")
    holders = [request, *(items if isinstance(items, list) else [])]
    return [holder["tools"] for holder in holders if holder.get("tools")]


def offered(request):
    """Return the names of a request's tools. One in a namespace is `namespace.name`."""
    names = []
    for tool in (tool for listed in tool_lists(request) for tool in listed):
        prefix = f"{tool['name']}." if tool.get("type") == "namespace" else ""
        for each in tool.get("tools") or tool.get("functionDeclarations") or [tool]:
            names.append(prefix + (each.get("function", each).get("name") or each.get("type", "")))
    return names


class AgentModel(ModelServer):
    """A step is text, or one `(tool, arguments)`, with the tool named as Remit names it.

    A request with no tools, such as one for a title, takes no step. `turns` holds the others.
    """

    def __init__(self):
        super().__init__()
        self.plan, self.turns = [], []

    def variables(self, provider):
        url = self.url if provider == "openai" else self.origin
        return {f"{provider.upper()}_API_KEY": KEY, f"{provider.upper()}_BASE_URL": url}

    def answer(self, path, headers, body):
        path, request, step = path.partition("?")[0], json.loads(body), "A title"
        if path.endswith(("count_tokens", "countTokens")):
            return Raw({"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS}), False
        if names := offered(request):
            self.turns.append(request)
            step = self.plan.pop(0) if self.plan else "The script has run out."
        namespace = ""
        if isinstance(step, tuple):
            name = next((name for name in names if name.endswith(step[0])), step[0])
            namespace, _, name = name.rpartition(".")
            step = [(name, step[1])]
        self.steps.append(_gemini(step, path) if "/models/" in path else step)
        raw, hang = super().answer(path, headers, body)
        if namespace:
            kind = b'"type": "function_call"'
            named = b'%b, "namespace": "%b"' % (kind, namespace.encode())
            raw = Raw([piece.replace(kind, named) for piece in raw.body])
        return raw, hang


def _gemini(step, path):
    part = {"text": step}
    if isinstance(step, list):
        part = {"functionCall": {"name": step[0][0], "args": step[0][1]}}
    reply = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS},
    }
    return Raw([event(reply)] if ":stream" in path else reply)
