"""A Chat Completions server on loopback. The model `turns-N` calls a tool until its Nth reply."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator

USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


def answer(body: bytes) -> tuple[str, str]:
    turns = int(re.findall(rb"turns-(\d+)", body)[0])
    done = body.count(b'"tool_call_id"')
    message: dict = {"role": "assistant", "content": "Done."}
    if done + 1 < turns:
        # Each call differs, since a loop guard would stop a model that only repeats itself.
        arguments = json.dumps({"key": "abc", "count": done})
        function = {"name": f"lookup_{done % 60}", "arguments": arguments}
        call = {"index": 0, "id": f"call_{done}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "stop" if message["content"] else "tool_calls"}
    reply = {"id": "reply", "created": 1, "model": "scripted", "usage": USAGE}
    if not re.search(rb'"stream": ?true', body):
        whole = reply | {"object": "chat.completion", "choices": [choice | {"message": message}]}
        return "application/json", json.dumps(whole)
    chunk = reply | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"


async def serve_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = int(re.findall(rb"(?i)content-length: *(\d+)", head)[0])
            kind, text = answer(await reader.readexactly(length))
            headers = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(text)}"
            writer.write(f"{headers}\r\n\r\n{text}".encode())
    writer.close()


async def serve() -> None:
    server = await asyncio.start_server(serve_client, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextlib.contextmanager
def scripted_server() -> Iterator[dict[str, str]]:
    """Start the server in its own process, and give the variables that point a client at it."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
            yield {"OPENAI_BASE_URL": address, "OPENAI_API_KEY": "unused"}
        finally:
            server.kill()


if __name__ == "__main__":
    asyncio.run(serve())
