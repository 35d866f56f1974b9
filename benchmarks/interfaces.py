"""Time every built-in tool through Python, the command line, the gateway and the HTTP host.

It needs what the whole test suite needs: Chromium, Xvfb and bubblewrap.
"""

import asyncio
import http.client
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path

from benchmarks import interface_calls
from benchmarks.common import arguments, free_port, private_home, report
from benchmarks.gateway import Client
from benchmarks.scripted_server import scripted_server
from remit import Agent, App
from remit.tools.catalogue import BUILT_IN_NAMES
from tests.display import x_display
from tests.site import Site

REMIT = Path(sys.executable).with_name("remit")
TOKEN = "a-token-for-the-benchmark"
PROFILES = {
    "every": "tools = ['*']\ntool_budget = 0\nprivate_hosts = ['127.0.0.1']",
    "endless": "tools = []\nmodel = 'openai:turns-500'",
}


@contextmanager
def python():
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        opening = App().open("every", approver=lambda request: True)
        gate = runner.run(stack.enter_async_context(opening)).gate

        def call(name, given):
            result = runner.run(gate.invoke(name, given))
            assert not result.is_error, result.text
            return result.text

        try:
            yield call
        finally:
            runner.run(stack.aclose())


@contextmanager
def command_line():
    def call(name, given):
        argv = [REMIT, "tools", "call", "-p", "every", "--yes", name, "-"]
        done = subprocess.run(argv, input=json.dumps(given), capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout

    yield call


def first_text(result):
    assert not result.get("isError"), result
    return result["content"][0].get("text", "")


@contextmanager
def gateway():
    client = Client([REMIT, "mcp", "-p", "every", "--yes"])
    try:
        yield lambda name, given: first_text(
            client.ask("tools/call", name=name, arguments=given)[0]
        )
    finally:
        client.close()


@contextmanager
def running(argv):
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def host():
    port = free_port()
    lifted = [f"--allow-tool={name}" for name in ("process_*", "screenshot")]
    line = http.client.HTTPConnection("127.0.0.1", port)
    headers = {
        "Authorization": f"Bearer {TOKEN}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }

    def send(method, **message):
        body = json.dumps({"jsonrpc": "2.0", "method": method, **message})
        line.request("POST", "/mcp/every", body, headers)
        reply = line.getresponse()
        if session := reply.getheader("Mcp-Session-Id"):
            headers["Mcp-Session-Id"] = session
        return reply.read().decode()

    def call(name, given):
        events = send("tools/call", id=2, params={"name": name, "arguments": given})
        return first_text(json.loads(events.rpartition("\ndata: ")[2])["result"])

    with running([REMIT, "serve", "-p", "every", "--port", str(port), *lifted]) as server:
        while server.poll() is None and not is_listening(port):
            time.sleep(0.05)
        info = {"name": "bench", "version": "1"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}
        send("initialize", id=1, params=hello)
        send("notifications/initialized")
        yield call


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def time_calls(interface, calls, rounds):
    """The first round opens the session's shell, browser and database, and is not counted."""
    samples, said = defaultdict(list), {}
    with interface() as call:
        for _ in range(rounds + (interface is not command_line)):
            for name, given in calls:
                if re.fullmatch(interface_calls.LEFT_OUT.get(interface.__name__, ""), name):
                    continue
                given = {key: each(said) if callable(each) else each for key, each in given.items()}
                start = time.perf_counter()
                said[name] = call(name, given)
                samples[name].append((time.perf_counter() - start) * 1000)
    return {name: statistics.median(times[-rounds:]) for name, times in samples.items()}


def compare(size, calls):
    rounds = {python: 3, gateway: 3, host: 3, command_line: 1}
    found = {each.__name__: time_calls(each, calls, count) for each, count in rounds.items()}
    print(f"{f'{size} input, ms':<24}", *(f"{name:>13}" for name in found))
    for name, _ in calls:
        cells = (f"{times[name]:,.1f}" if name in times else "" for times in found.values())
        print(f"{name:<24}", *(f"{cell:>13}" for cell in cells))
    direct = found.pop("python")
    for interface, times in found.items():
        added = statistics.median(taken - direct[name] for name, taken in times.items())
        report(f"Median ms that the {interface.replace('_', ' ')} adds, {size} input", added)


def configure(site):
    folder = Path.home() / ".config/remit"
    (folder / "profiles").mkdir(parents=True)
    for name, fields in PROFILES.items():
        text = f"name = '{name}'\ndescription = 'For the benchmark'\n{fields}\n"
        (folder / f"profiles/{name}.toml").write_text(text)
    hits = [{"title": "Tides", "url": "https://example.org/", "content": "The moon pulls."}]
    site.page("/search", json.dumps({"results": hits}), "application/json")
    (folder / "config.toml").write_text(
        f"model = 'openai:turns-1'\nknowledge = ['{Path('notes').resolve()}']\n"
        f"skills = ['{Path('skills').resolve()}']\n"
        f"[web]\nsearch = 'searxng'\nsearxng_url = '{site.url}'\n"
    )


def main():
    arguments(__doc__).parse_args()
    with ExitStack() as stack:
        site, variables = stack.enter_context(Site()), stack.enter_context(scripted_server())
        variables |= {"DISPLAY": stack.enter_context(x_display()), "REMIT_TOKEN": TOKEN}
        variables["PATH"] = f"{REMIT.parent}:{os.environ['PATH']}"
        idle = stack.enter_context(running(["sleep", "3600"]))
        environment = private_home() | variables
        os.environ.clear()
        os.environ.update(environment)
        (Path.home() / "project").mkdir()
        os.chdir(Path.home() / "project")
        interface_calls.make_project()
        configure(site)
        chat = Agent("chat").run_sync("Hello.")
        small = interface_calls.small_calls(site, chat.session_id, idle.pid)
        if left := set(BUILT_IN_NAMES.values()) - dict(small).keys() - interface_calls.UNTIMED:
            raise SystemExit(f"These tools have no call to time: {', '.join(left)}")
        compare("Small", small)
        compare("Large", interface_calls.large_calls(site))


if __name__ == "__main__":
    main()
