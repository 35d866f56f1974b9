"""A scripted model on loopback that speaks Chat Completions, Responses and Anthropic Messages.

    with ModelServer([[("file_read", {"path": "a"})], "Done."]) as server:
        cli("read a", env=server.env)
    server.requests[1]["messages"]

A step is text, a list of `(name, arguments)` calls, a `Reply`, a `Raw` HTTP answer, or a function
from the request's body to one of those. Arguments given as a string are sent as they are.
"""

import itertools
import json
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 10
SIGNATURE = "c2lnbmVk"


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    cut_short: bool = False
    # Send only this many events; then end the response, or with `hang` go silent.
    break_after: int | None = None
    hang: bool = False


@dataclass
class Raw:
    """An exact answer. A list or an iterator is sent piece by piece, as an event stream."""

    body: str | bytes | dict | list | Iterator = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


# A step that closes the connection with no answer.
HANG_UP = Raw()


def error(status, message, **headers):
    """A provider's error, such as `error(429, "Slow down", retry_after="1")`."""
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw({"error": {"type": "error", "message": message}}, status, named)


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def _pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _completions(reply, calls):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    head = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}
    finish = "length" if reply.cut_short else "tool_calls" if calls else "stop"
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
    }
    message = {"role": "assistant", "content": reply.text or None}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    events = [chunk({"role": "assistant", "content": ""})]
    events += [chunk({"reasoning_content": piece}) for piece in _pieces(reply.reasoning)]
    events += [chunk({"content": piece}) for piece in _pieces(reply.text)]
    for index, (call_id, name, arguments) in enumerate(calls):
        call = {"id": call_id, "type": "function"}
        function = {"name": name, "arguments": arguments}
        message.setdefault("tool_calls", []).append({**call, "function": function})
        parts = [{**call, "function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(arguments)]
        events += [chunk({"tool_calls": [{"index": index, **part}]}) for part in parts]
    events += [chunk({}, finish), {**chunk({}), "choices": [], "usage": usage}, "[DONE]"]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _responses(reply, calls):
    events, output = [], []

    def add(kind, **fields):
        events.append({"type": f"response.{kind}", "sequence_number": len(events), **fields})

    def item(whole, blank, deltas):
        whole = {"id": f"item_{len(output)}", "status": "completed", **whole}
        add("output_item.added", output_index=len(output), item={**whole, **blank})
        for kind, fields in deltas:
            add(kind, output_index=len(output), item_id=whole["id"], **fields)
        add("output_item.done", output_index=len(output), item=whole)
        output.append(whole)

    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "scripted"}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    add("created", response={**head, "status": "in_progress", "output": []})
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        deltas = [{"delta": piece, "summary_index": 0} for piece in _pieces(reply.reasoning)]
        item(
            {"type": "reasoning", "summary": summary, "encrypted_content": SIGNATURE},
            {"summary": [], "encrypted_content": None},
            [("reasoning_summary_text.delta", delta) for delta in deltas],
        )
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        deltas = [{"delta": p, "content_index": 0, "logprobs": []} for p in _pieces(reply.text)]
        item(
            {"type": "message", "role": "assistant", "content": [part]},
            {"content": []},
            [("content_part.added", {"content_index": 0, "part": {**part, "text": ""}})]
            + [("output_text.delta", delta) for delta in deltas],
        )
    for call_id, name, arguments in calls:
        item(
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments},
            {"arguments": ""},
            [("function_call_arguments.delta", {"delta": p}) for p in _pieces(arguments)],
        )
    usage = {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
        "output_tokens": OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    if reply.cut_short:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    add(whole["status"], response=whole)
    return whole, events


def _messages(reply, calls):
    events, content = [], []

    def block(whole, blank, deltas):
        at = {"index": len(content)}
        events.append({"type": "content_block_start", **at, "content_block": {**whole, **blank}})
        events.extend({"type": "content_block_delta", **at, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", **at})
        content.append(whole)

    usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted"}
    start = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
    events.append({"type": "message_start", "message": start})
    if reply.reasoning:
        block(
            {"type": "thinking", "thinking": reply.reasoning, "signature": SIGNATURE},
            {"thinking": "", "signature": ""},
            [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(reply.reasoning)]
            + [{"type": "signature_delta", "signature": SIGNATURE}],
        )
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(reply.text)]
        block({"type": "text", "text": reply.text}, {"text": ""}, deltas)
    for call_id, name, arguments in calls:
        try:
            parsed = json.loads(arguments)
        except ValueError:
            parsed = {}
        block(
            {"type": "tool_use", "id": call_id, "name": name, "input": parsed},
            {"input": {}},
            [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(arguments)],
        )
    stop = {"stop_reason": "max_tokens" if reply.cut_short else "tool_use" if calls else "end_turn"}
    spent = {"output_tokens": OUTPUT_TOKENS}
    events += [{"type": "message_delta", "delta": stop, "usage": spent}, {"type": "message_stop"}]
    return {**head, **stop, "content": content, "usage": {**usage, **spent}}, events


_FORMATS = {"completions": _completions, "responses": _responses, "messages": _messages}


class ModelServer:
    """`requests`, `bodies` (their bytes), `paths` and `headers` record what it was sent.

    With `streaming=False` it answers with one JSON document even when asked to stream.
    """

    def __init__(self, steps=(), *, streaming=True):
        self.steps = deque(steps)
        self.requests, self.bodies, self.paths, self.headers = [], [], [], []
        # Fixed answers by path, such as Ollama's `/api/ps`: a `Raw`, or a function that gives one.
        self.routes = {}
        self.closing = threading.Event()
        self._streaming = streaming
        self._call_numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"
        self.env = {
            "REMIT_MODEL": "openai:scripted",
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": "scripted-secret-key",
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, headers, body):
        """Return the next `Raw` answer, and whether to go silent after it."""
        request = json.loads(body)
        with self._lock:
            self.requests.append(request)
            self.bodies.append(body)
            self.paths.append(path)
            self.headers.append({name.lower(): value for name, value in headers.items()})
            step = self.steps.popleft() if self.steps else error(400, "The script has run out.")
        if callable(step):
            step = step(request)
        if isinstance(step, Raw):
            return step, False
        if not isinstance(step, Reply):
            step = Reply(step) if isinstance(step, str) else Reply(calls=step)
        calls = [
            (f"call_{next(self._call_numbers)}", name, a if isinstance(a, str) else json.dumps(a))
            for name, a in step.calls
        ]
        whole, events = _FORMATS[path.rpartition("/")[2]](step, calls)
        if self._streaming and request.get("stream"):
            return Raw([event(data) for data in events[: step.break_after]]), step.hang
        return Raw(whole), False


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            # Tests cancel and kill clients on purpose.
            return

    def do_GET(self):
        self._send(self.server.script.routes.get(self.path, Raw("", 404)))

    def do_POST(self):
        script = self.server.script
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path in script.routes:
            self._send(script.routes[self.path])
        else:
            self._send(*script.answer(self.path, self.headers, body))

    def _send(self, raw, hang=False):
        raw = raw() if callable(raw) else raw
        if raw is HANG_UP:
            self.close_connection = True
            return
        if isinstance(raw.body, list | Iterator):
            self._start(raw, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
            for piece in raw.body:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            if hang:
                self.server.script.closing.wait()
            self.wfile.write(b"0\r\n\r\n")
            return
        data = json.dumps(raw.body) if isinstance(raw.body, dict) else raw.body
        data = data.encode() if isinstance(data, str) else data
        self._start(raw, {"content-type": "application/json", "content-length": len(data)})
        self.wfile.write(data)

    def _start(self, raw, headers):
        self.send_response(raw.status)
        for name, value in {**headers, **raw.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass
