import json
import subprocess
import sys
from contextlib import suppress

from tests.enforcement.fronts import Attempt, Rejected, Reply

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


async def attempt(workspace, profile, calls):
    command = [sys.executable, "-P", "-m", "remit", "mcp", "-p", profile]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=workspace, bufsize=0, **pipes) as gateway:

        def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            with suppress(BrokenPipeError):
                gateway.stdin.write(json.dumps(request).encode() + b"\n")
            if line := gateway.stdout.readline():
                return json.loads(line)["result"]
            errors = gateway.stderr.read().decode()
            assert gateway.wait() == 2, errors
            raise Rejected(errors)

        ask("initialize", **HELLO)
        offered = [tool["name"] for tool in ask("tools/list")["tools"]]
        results = [ask("tools/call", name=name, arguments=given) for name, given in calls]
        gateway.communicate()
    texts = ("\n".join(part["text"] for part in result["content"]) for result in results)
    return Attempt(
        offered, list(map(Reply, texts, (result["isError"] for result in results), strict=True))
    )
