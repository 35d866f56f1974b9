"""A stdio MCP server that starts at once and misbehaves on request. It needs no library.

Variables: TOY_LOG (a file that gets a line for each start and cancellation), TOY_TOOLS (more tool
definitions, as JSON, each with an optional `answer`),
TOY_FILE (a file with more of them, read at each listing), TOY_PAGES (the answers to successive
listings, in place of all those; the last one repeats),
TOY_MODE (`mute`, `strict`, `stubborn` or `crash`).
"""

import json
import os
import signal
import subprocess
import sys
import time

MODE = os.environ.get("TOY_MODE")
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
READS = {"readOnlyHint": True, "openWorldHint": False}
ECHO = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
PLAIN = ("answer", "die", "env", "freeze", "pid", "spawn", "steps", "wait", "write")
TOOLS = [
    {"name": "echo", "description": "Say it back.", "inputSchema": ECHO, "annotations": READS},
    *({"name": name, "inputSchema": {"type": "object"}} for name in PLAIN),
    *json.loads(os.environ.get("TOY_TOOLS", "[]")),
]
PAGES = json.loads(os.environ.get("TOY_PAGES", "[]"))


def all_tools():
    if not (path := os.environ.get("TOY_FILE")):
        return TOOLS
    with open(path) as file:
        return TOOLS + json.load(file)


def log(line):
    if path := os.environ.get("TOY_LOG"):
        with open(path, "a") as file:
            print(line, file=file)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def call(name, arguments, token):
    if name == "answer":
        return arguments["result"]
    for tool in TOOLS:
        if isinstance(tool, dict) and tool.get("name") == name and "answer" in tool:
            return tool["answer"]
    if "notify" in arguments:
        send(method=arguments["notify"])
    if name == "die":
        sys.exit("out of cheese")
    if name == "env":
        return text(json.dumps(dict(os.environ)))
    if name == "freeze":
        time.sleep(600)
    if name == "pid":
        return text(os.getpid())
    if name == "spawn":
        child = subprocess.Popen(["sleep", "600"], start_new_session=arguments.get("apart", False))
        return text(child.pid)
    if name in ("steps", "tool_with_progress"):
        for step in (1, 2, 3):
            progress = {"progressToken": token, "progress": step, "total": 3, "message": f"#{step}"}
            send(method="notifications/progress", params=progress)
            time.sleep(0.01)
    if name == "wait":
        log("waiting")
        return None
    if name == "write":
        try:
            with open(arguments["path"], "w") as file:
                file.write("written")
        except OSError as error:
            return {**text(error), "isError": True}
    return text(arguments.get("text", "ok"))


def answer(method, params):
    if method == "initialize":
        info = {"name": "toy", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list" and PAGES:
        return PAGES.pop(0) if len(PAGES) > 1 else PAGES[0]
    if method == "tools/list":
        start, tools = int(params.get("cursor", 0)), all_tools()
        more = {"nextCursor": str(start + 4)} if start + 4 < len(tools) else {}
        return {"tools": tools[start : start + 4], **more}
    token = params.get("_meta", {}).get("progressToken")
    return call(params["name"], params.get("arguments", {}), token)


def main():
    log(f"start {os.getpid()}")
    print("A banner, which is not JSON", flush=True)
    if MODE == "crash":
        sys.exit(f"bad key {os.environ.get('TOY_KEY')}")
    if MODE == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for line in sys.stdin:
        message = json.loads(line)
        method = message.get("method")
        if method == "notifications/cancelled":
            log("cancelled")
        if MODE == "mute" or "id" not in message:
            continue
        if method not in ("initialize", "tools/list", "tools/call"):
            if MODE == "strict":
                sys.exit("expected initialize")
            send(id=message["id"], error={"code": -32601, "message": "Method not found"})
        elif (result := answer(method, message.get("params", {}))) is not None:
            failed = isinstance(result, dict) and "error" in result
            send(id=message["id"], **result if failed else {"result": result})
    if MODE == "stubborn":
        time.sleep(600)


if __name__ == "__main__":
    main()
