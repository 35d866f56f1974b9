"""The embedded model: how soon its first token comes, and how many questions it answers rightly.

This downloads the model, and takes about half an hour on two cores. Each answer is printed: read
them, since a wrong answer can hold the right words.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import time
import tomllib
from contextlib import aclosing
from pathlib import Path

import psutil

from benchmarks.common import arguments, peer_python, private_home, report
from remit import Agent, App, Deny, Plugin, Profile
from remit.core.errors import RemitError
from remit.core.events import ToolFinished, ToolStarted, TurnFinished, discard
from remit.core.messages import text_of
from remit.models import EMBEDDED_MODEL

QUESTIONS = Path(__file__).with_name("local_questions.toml")
EVERYTHING = Profile("everything", extends="full", tool_budget=0)
# Every model has the same bounds. The window also sets how much of a tool's result it sees.
MAX_TURNS, REPLY_TOKENS, WINDOW = 6, 160, 8192


class RunNothing(Plugin):
    def before_tool_call(self, call):
        return Deny("only the first token is measured")


async def first_token(profile, model, request: str) -> tuple[float, int]:
    model.max_output, start = 1, time.perf_counter()
    async with aclosing(Agent(profile, model, plugins=[RunNothing()]).stream(request)) as events:
        async for event in events:
            if isinstance(event, TurnFinished):
                return time.perf_counter() - start, event.usage.input
    raise SystemExit("The model gave no reply.")


async def time_to_first_token(model) -> None:
    request = "Search the web for this week's news on battery recycling."
    cap, model.max_tools = model.max_tools, None
    await first_token(Profile("load", tools=[]), model, "Hello.")
    await model.call_format(discard)
    focused, few = await first_token("chat", model, request)
    whole, many = await first_token(EVERYTHING, model, request)
    model.max_tools = cap
    figure = f"First token, s: chat ({few} tokens) against every tool ({many})"
    report(figure, focused, whole, 6.2)


def unpack(release: str, peers: Path) -> Path:
    """Unpack a source distribution into the home folder, where no ignore file hides it."""
    archive = peers / f"{release}.tar.gz"
    if not archive.exists():
        name, _, version = release.rpartition("-")
        pip = [peer_python("pip", "pip", peers=peers), "-m", "pip", "download", "-q", "--no-deps"]
        subprocess.run([*pip, "--no-binary", name, "-d", peers, f"{name}=={version}"], check=True)
    shutil.unpack_archive(archive, Path.home(), filter="data")
    return Path.home() / release


def cpu_seconds() -> float:
    """Count the model's process, and any that it replaced, with this one."""
    this = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (this, *this.children()))


async def ask(model, workspace: Path, question: str) -> dict:
    # Past chats are among the explorer's tools, so each question has a store of its own.
    shutil.rmtree(os.environ["XDG_DATA_HOME"], ignore_errors=True)
    agent = Agent("explorer", model, workspace=workspace, max_turns=MAX_TURNS)
    calls, answer, error, start = [], "", None, cpu_seconds()
    try:
        async for event in agent.stream(question):
            if isinstance(event, ToolStarted):
                calls.append({event.name: event.arguments})
            elif isinstance(event, ToolFinished):
                calls[-1]["result"] = text_of(event.content)[:60]
        answer = event.text
    except RemitError as failure:
        error = str(failure)
    return {"answer": answer, "error": error, "calls": calls, "cpu": round(cpu_seconds() - start)}


async def right_answers(model, workspaces: dict[str, Path], questions: dict) -> None:
    model.max_output, model.context_window = REPLY_TOKENS, WINDOW
    passes, start = [], cpu_seconds()
    for release, cases in questions.items():
        for case in cases:
            outcome = await ask(model, workspaces[release], case["question"])
            passes.append(all(re.search(need, outcome["answer"], re.I) for need in case["needs"]))
            row = {"passed": passes[-1], "question": case["question"], "expected": case["answer"]}
            print(json.dumps(row | outcome), flush=True)
    report(f"Answers with the right words, of {len(passes)}", sum(passes))
    report("CPU for a question, s, with loading", (cpu_seconds() - start) / len(passes))


async def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=["token", "answers"])
    parser.add_argument("--model", default=EMBEDDED_MODEL, help="another `local:` model")
    parser.add_argument("--questions", type=Path, default=QUESTIONS, help="others, for tuning")
    options = parser.parse_args()
    questions = tomllib.loads(options.questions.read_text())
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    environment = private_home()
    home = environment["HOME"]
    os.environ.clear()
    # Without embeddings the first request's tools do not depend on what is cached.
    os.environ.update(environment, XDG_DATA_HOME=f"{home}/data", REMIT_EMBEDDINGS="off")
    workspaces = {release: unpack(release, options.peers.absolute()) for release in questions}
    os.mkdir(f"{home}/project")
    os.chdir(f"{home}/project")
    model = App().model(options.model)
    if options.only != "answers":
        await time_to_first_token(model)
    if options.only != "token":
        await right_answers(model, workspaces, questions)


if __name__ == "__main__":
    asyncio.run(main())
