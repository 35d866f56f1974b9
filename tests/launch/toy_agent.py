"""A sixth agent. Its argument is Python code, which stands for a built-in tool that came back."""

import json
import os
import sys
import urllib.error
import urllib.request

URL, TOKEN = os.environ["TOY_URL"], os.environ["TOY_TOKEN"]


def post(path, body, headers=None):
    headers = {"authorization": f"Bearer {TOKEN}", **(headers or {})}
    headers |= {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    request = urllib.request.Request(URL + path, json.dumps(body).encode(), headers)
    try:
        return urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        return error


def call(tool, **arguments):
    def send(method, params, headers=None):
        return post(
            "/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers
        )

    # It says that it can ask its user, and Remit must not take it up on that.
    about = {"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}}}
    opened = send("initialize", about | {"clientInfo": {"name": "toy", "version": "1"}})
    session = {"mcp-session-id": opened.headers["mcp-session-id"]}
    opened.read()
    post("/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}, session)
    lines = send("tools/call", {"name": tool, "arguments": arguments}, session)
    data = next(line for line in lines if line.startswith(b"data: {"))
    return json.loads(data[5:])["result"]["content"][0]["text"]


def works(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return False
    return True


exec(sys.argv[-1])
