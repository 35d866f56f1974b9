"""`remit launch`: each agent's first request and start with and without it, and the proxy's delay.

It takes root, for a network with only a loopback. Agents that are not installed are left out.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import arguments, private_home, report
from remit.core.tokens import count_tokens
from tests.launch.agents import (
    AGENTS,
    KEY,
    PATH,
    AgentModel,
    headless,
    is_installed,
    loopback_only,
    tool_lists,
)

LAUNCH = [sys.executable, "-P", "-m", "remit", "launch", "-p", "code"]
# Prints the median time to the first byte of a streamed reply to a request of 100 kB.
CLIENT = """
import http.client, json, os, statistics, sys, time
url = os.environ["URL"].split("/", 3)
connection = http.client.HTTPConnection(url[2])
headers = {"authorization": "Bearer " + os.environ["TOKEN"]}
turns = [{"role": "user", "content": [{"type": "input_text", "text": "word " * 200}]}] * 100
body, times = json.dumps({"model": "m", "stream": True, "input": turns}).encode(), []
for _ in range(200):
    start = time.perf_counter()
    connection.request("POST", f"/{url[3]}/responses", body, headers)
    reply = connection.getresponse()
    assert reply.read(1) and reply.status == 200
    times.append(time.perf_counter() - start)
    reply.read()
print(statistics.median(times) * 1000)
"""


class TimedModel(AgentModel):
    """Notes when the first request with tools arrives."""

    first = 0.0

    def answer(self, path, headers, body):
        arrived, answer = time.perf_counter(), super().answer(path, headers, body)
        if self.turns and not self.first:
            self.first = arrived
        return answer


def run(command: list[str], env: dict[str, str], workspace: str) -> str:
    done = subprocess.run(
        command, env=env, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def alone(agent: str, home: Path, url: str) -> tuple[list[str], dict[str, str]]:
    """Point the agent at the scripted model, and change nothing else but its telemetry."""
    codex = f'name = "x"\nbase_url = "{url}/v1"\nenv_key = "OPENAI_API_KEY"'
    files = {
        ".codex/config.toml": f'model_provider = "x"\n[model_providers.x]\n{codex}',
        ".gemini/settings.json": '{"security": {"auth": {"selectedType": "gemini-api-key"}}}',
        ".pi/agent/models.json": json.dumps({"providers": {"anthropic": {"baseUrl": url}}}),
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    # Without --yolo, Gemini offers no shell and no edits.
    options = {"gemini": ["--skip-trust", "--yolo"]}.get(agent, [])
    return options, {
        "claude": {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        "gemini": {"GOOGLE_GEMINI_BASE_URL": url},
        "opencode": {"ANTHROPIC_BASE_URL": f"{url}/v1", "OPENCODE_DISABLE_MODELS_FETCH": "1"},
        "pi": {"PI_OFFLINE": "1"},
    }.get(agent, {})


def tokens(request: dict) -> int:
    """The tools as compact JSON, and all the text of the prompt and the messages."""

    def texts(value: object) -> list[str]:
        if isinstance(value, dict):
            keys = ("system", "systemInstruction", "instructions", "messages", "input", "contents")
            value = [value.get(key) for key in (*keys, "content", "parts", "text")]
        if isinstance(value, list):
            return [text for item in value for text in texts(item)]
        return [value] if isinstance(value, str) else []

    tools = json.dumps(tool_lists(request), separators=(",", ":"))
    return count_tokens(tools) + count_tokens("\n".join(texts(request)))


def measure_agent(agent: str, workspace: str, rounds: int) -> None:
    with TimedModel() as model:
        env = private_home() | model.variables(AGENTS[agent][0]) | {"PATH": PATH}
        options, variables = alone(agent, Path(env["HOME"]), model.origin)
        ways = {
            "alone": ([agent, *options], env | variables),
            "launched": ([*LAUNCH, agent, "--"], env),
        }
        sizes, times = {}, {way: [] for way in ways}
        # The first round fills the caches, and is not timed.
        for _ in range(rounds + 1):
            for way, (command, variables) in ways.items():
                model.turns.clear()
                model.first, start = 0.0, time.perf_counter()
                run([*command, *headless(agent, "Hello")], variables, workspace)
                times[way].append((model.first - start) * 1000)
                sizes[way] = tokens(model.turns[0])
    change = f"{sizes['launched'] / sizes['alone'] - 1:+.0%}"
    report(f"{agent}: first-request tokens ({change})", sizes["launched"], sizes["alone"])
    if rounds:
        before, after = (statistics.median(times[way][1:]) for way in ways)
        figure = f"{agent}: ms added before the first request (alone: {before:,.0f})"
        report(figure, after - before, target=300)


def measure_remit(workspace: str, rounds: int) -> None:
    with AgentModel() as model:
        env = private_home() | model.variables("openai")
        recipe = Path(env["HOME"], "client.toml")
        recipe.write_text(
            f'command = "{sys.executable}"\n'
            'providers.openai.env = { URL = "{{url}}/openai", TOKEN = "{{token}}" }'
        )

        def added(code: str, clock: bool = False) -> float:
            figures = []
            for command in ([sys.executable], [*LAUNCH, str(recipe), "--"]):
                start = time.time() * 1000 if clock else 0
                given = env | {"URL": model.url, "TOKEN": KEY}
                figures.append(float(run([*command, "-ISc", code], given, workspace)) - start)
            return figures[1] - figures[0]

        starts = [added("import time; print(time.time() * 1000)", True) for _ in range(rounds + 2)]
        report(
            "ms added before the agent's process runs", statistics.median(starts[1:]), target=300
        )
        report("ms that the proxy adds to the first token", added(CLIENT), target=2)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="timed starts of each agent")
    parser.add_argument("--agents", nargs="*", default=list(AGENTS), choices=list(AGENTS))
    given = parser.parse_args()
    if os.geteuid():
        print("Left out: this benchmark takes root.")
        return
    with loopback_only(), tempfile.TemporaryDirectory() as workspace:
        subprocess.run(["git", "init", "-q", workspace], check=True)
        measure_remit(workspace, given.rounds)
        for agent in filter(is_installed, given.agents):
            measure_agent(agent, workspace, given.rounds)


if __name__ == "__main__":
    main()
