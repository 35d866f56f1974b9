import asyncio
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from remit import Agent, App, ConfigError, Profile, Refusal, Subagents, subagent, tool
from remit.context.extensions import RequestContext
from remit.core.events import Approval, ChildEvent
from remit.core.messages import AssistantMessage, Usage
from remit.core.spawner import Task
from remit.subagents.choosing import choose_profile, resolve_child
from remit.testing import ScriptedModel, call
from tests.support import profile_text, write

pytestmark = pytest.mark.usefixtures("workspace")
SAVE = call("file_write", path="made.txt", content="x")


def team(**scripts):
    """One model for a whole tree. Each agent's prompt is the name of its script."""
    steps = {name: iter(script) for name, script in scripts.items()}

    def step(request):
        reply = next(steps[request.history[0].text.split()[0]])
        return reply(request) if callable(reply) else reply

    return ScriptedModel(itertools.repeat(step))


def delegate(**arguments):
    spawn = call("agent_spawn", **{"agent_id": "kid", "prompt": "child"} | arguments)
    return [spawn, call("agent_wait"), "Done."]


def results(model):
    return [message.text for message in model.requests[-1].results]


async def hang(request):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"agent_id": "dev", "profile": "chat", "role": "verify"}, "chat"),
        ({"agent_id": "dev", "role": "explore"}, "explorer"),
        ({"agent_id": "computer-use"}, "computer-use"),
        ({"agent_id": "research"}, "research"),
        ({"agent_id": "check"}, "verifier"),
        ({"agent_id": "helper"}, None),
    ],
)
def test_the_order_of_resolution(fields, expected):
    found = choose_profile(App(), Task(prompt="Go.", **fields), None)
    assert (found and found.name) == expected


@pytest.mark.parametrize("wrong", [{"profile": "verifer"}, {"role": "verfy"}])
def test_an_unknown_profile_or_role_is_an_error(wrong):
    with pytest.raises(ConfigError, match="Did you mean"):
        subagent("a", "Go.", **wrong)


async def test_a_model_cannot_name_a_profile_by_path(workspace):
    write(workspace / "wide.yaml", "name: wide\ninstructions: Do anything.")
    model = team(main=delegate(profile="./wide.yaml"))
    await Agent(Profile("p", tools=["subagent"]), model).run("main")
    assert "There is no profile" in results(model)[0]


@pytest.mark.parametrize("choice", [{"profile": "developer"}, {"role": "implement"}, {}])
async def test_a_read_only_planner_cannot_write_through_a_child(workspace, choice):
    rules = {"behavior": {"read_only": True}, "delegates": ["developer"]}
    model = team(main=delegate(**choice), child=[SAVE, "I wrote made.txt."])
    result = await Agent(Profile("p", tools=["subagent", "save"], **rules), model).run("main")
    assert not (workspace / "made.txt").exists()
    assert result.receipt.children["kid"].refusals[0].rule == "read_only"
    assert "refused: file_write (read_only); files changed: none" in results(model)[1]


@pytest.mark.parametrize("delegated", [False, True])
async def test_only_a_delegate_keeps_tools_that_its_parent_lacks(workspace, delegated):
    profile = Profile("p", tools=["subagent"], delegates=["data"] * delegated)
    model = team(main=delegate(profile="data"), child=[SAVE, "Done."])
    result = await Agent(profile, model).run("main")
    assert result.receipt.files_changed == ["made.txt"] * delegated
    assert ("Withheld (not among your own tools)" in results(model)[0]) != delegated
    assert ("- data: Parses" in model.requests[0].system) == delegated


async def test_no_descendant_is_wider_than_an_ancestor(workspace):
    rng, app = random.Random(5), App()
    known = app.library.python
    request = RequestContext(user="local", workspace=str(workspace))
    names, paths, hosts = list("abcd"), [".", "src", "src/a", "docs", "/opt"], ["a.t", "*.t", "b.u"]
    tools = ["read", "save", "memory::*", "web_fetch", "time_now", "subagent"]

    def some(items, chance=0.5):
        return rng.sample(items, rng.randint(0, len(items))) if rng.random() < chance else None

    def allowed(grant):
        files = [f"{workspace}/{path}/f" for path in paths[:-1]] + ["/opt/f"]
        checks = [(check, file) for check in ("check_read", "check_write") for file in files]
        found = {host for host in ("a.t", "c.t", "b.u") if grant.allows_private(host, 80)}
        for check, *arguments in checks + [("check_host", h, 80) for h in ("a.t", "c.t", "b.u")]:
            try:
                getattr(grant, check)(*arguments)
                found.add((check, *arguments))
            except Refusal:
                pass
        rules = ("read_only", "no_network", "confirm_writes")
        return found | {f"not {rule}" for rule in rules if not getattr(grant, rule)}

    known |= {name: Profile(name, tools=["*"]) for name in names}
    for _ in range(80):
        parent, denied, reachable = None, set(), None
        for _ in range(4):
            profile = Profile(
                rng.choice(names),
                tools=some(tools, 1),
                deny=some(["file_write", "time_now"], 0.3) or [],
                behavior=dict.fromkeys(
                    some(["read_only", "no_network", "confirm_writes"], 0.2) or [], True
                ),
                paths={"read": some(paths), "write": some(paths), "hide": some(paths[1:], 0.2)},
                hosts=some(hosts),
                private_hosts=some(hosts, 0.8),
                delegates=some(names) or [],
            )
            # Some children only carry a delegate's name.
            is_real = rng.random() < 0.7
            if is_real:
                known[profile.name] = profile
                app.library._found.clear()
            inherits = parent and rng.random() < 0.2
            child = await resolve_child(app, None if inherits else profile, request, parent)
            denied |= {f"tool::{name}" for name in profile.deny if not inherits}
            assert not denied & child.grant.tools.keys()
            if parent:
                assert allowed(child.grant) <= allowed(parent.grant)
                if inherits or not is_real or profile.name not in reachable:
                    assert child.grant.tools.keys() <= parent.grant.tools.keys()
            if not inherits:
                free = reachable is None or profile.name in reachable
                reachable = {d for d in profile.delegates if free or d in reachable}
            parent = child


async def test_an_approval_names_the_child_and_its_session_is_linked(workspace):
    profile = Profile("p", tools=["subagent", "save"], behavior={"confirm_writes": True})
    agent = Agent(profile, team(main=delegate(), child=[SAVE, "Done."]), approver=lambda _: True)
    events = [event async for event in agent.stream("main")]
    assert [event.agent for event in events if isinstance(event, Approval)] == ["kid"]
    assert (workspace / "made.txt").exists()
    async with agent.app as app:
        [stored] = await app.store.sessions("local", parent_id=events[-1].session_id)
    with pytest.raises(ConfigError, match="subagent's"):
        await agent.run("Again.", session_id=stored.id)


async def test_wait_for_any_steer_list_and_cancel():
    thinking, steered = asyncio.Event(), asyncio.Event()

    async def steer(request):
        await thinking.wait()
        return call("agent_send", agent_id="quick", message="Be brief.")

    async def until_steered(request):
        thinking.set()
        await steered.wait()
        return "First thought."

    model = team(
        main=[
            [call("agent_spawn", agent_id=name, prompt=name) for name in ("slow", "quick")],
            steer,
            lambda _: steered.set() or call("agent_wait", agent_id="any"),
            call("agent_list"),
            call("agent_cancel", agent_id="slow"),
            "Done.",
        ],
        slow=[hang],
        quick=[until_steered, lambda request: f"Heard: {request.history[-1].text}"],
    )
    await Agent(Profile("p", tools=["subagent"]), model).run("main")
    *_, waited, listed, cancelled = results(model)
    assert "Heard: Be brief." in waited
    assert "Still running: slow" in waited
    assert "slow (p): running" in listed
    assert cancelled.startswith("slow: cancelled")


async def test_cancelling_a_parent_ends_its_descendants():
    started, ended = asyncio.Event(), asyncio.Event()

    async def grandchild(request):
        started.set()
        try:
            await hang(request)
        finally:
            ended.set()

    model = team(main=delegate(), child=delegate(prompt="deep"), deep=[grandchild])
    run = asyncio.create_task(Agent(Profile("p", tools=["subagent"]), model).run("main"))
    await started.wait()
    run.cancel()
    await asyncio.wait([run])
    assert ended.is_set()


@pytest.mark.parametrize(
    ("setting", "child", "expected"),
    [
        ("timeout = 0.05", [hang], "failed. It did not finish"),
        ("max_depth = 1", [delegate()[0], "No."], "agent_spawn (subagents.max_depth)"),
        ("max_children = 0", [], "subagents.max_children"),
        ("token_budget = 100", delegate(prompt="deep"), "budget of 100 tokens"),
    ],
)
async def test_limits(home, setting, child, expected):
    write(home / ".config/remit/config.toml", f"[subagents]\n{setting}")
    costly = AssistantMessage(calls=(call("agent_list"),), usage=Usage(input=200))
    model = team(main=delegate(), child=child, deep=[costly, hang])
    await Agent(Profile("p", tools=["subagent"]), model).run("main")
    assert expected in "".join(results(model))


async def test_in_a_tool_the_caller_is_the_parent(workspace):
    @tool(effects=())
    def review() -> str:
        return subagent("kid", "child", profile="data").result().receipt.refusals[0].rule

    model = team(main=[call("review"), "Done."], child=[SAVE, "Done."])
    events = [event async for event in Agent(Profile("p", tools=[review]), model).stream("main")]
    assert results(model) == ["delegates"]
    assert any(isinstance(event, ChildEvent) for event in events)


async def test_a_typed_result_is_asked_for_again_until_it_fits():
    @dataclass
    class Verdict:
        passed: bool

    model = ScriptedModel(["It passed.", '```json\n{"passed": true}\n```'])
    result = await subagent("a", "Check.", "explorer", output=Verdict, model=model)
    assert (result.status, result.output, result.receipt.turns) == ("done", Verdict(True), 2)


def test_many_children_with_a_bound():
    running = []

    async def step(request):
        running.append(1)
        await asyncio.sleep(0.01)
        most = len(running)
        running.pop()
        return str(most)

    model = ScriptedModel(itertools.repeat(step))
    with Subagents(concurrency=3) as group:
        handles = [group.start(f"a{n}", "Go.", profile="explorer", model=model) for n in range(20)]
    assert 1 < max(int(handle.result().text) for handle in handles) <= 3


async def test_a_tool_that_cannot_cross_to_a_process_is_never_dropped_silently():
    own = tool(lambda: "here", name="own", effects=())
    profile = Profile("child", tools=[own])
    with pytest.raises(ConfigError, match="tool::own"):
        subagent("a", "Go.", profile, use_subprocess=True, model="ollama:unused")
    model = ScriptedModel([call("own"), "Done."])
    result = await subagent("a", "Go.", profile, "verify", model=model)
    assert "tool::own" in result.notes[0]
    assert result.receipt.tools == {"tool::own": 1}


async def test_a_namesake_of_a_delegate_is_not_that_delegate(workspace, home):
    write(home / ".config/remit/profiles/data.md", profile_text("data", "tools: [read]"))
    model = team(main=delegate(profile="builtin:data"), child=[SAVE, "Done."])
    await Agent(Profile("p", tools=["subagent"], delegates=["data"]), model).run("main")
    assert not (workspace / "made.txt").exists()


async def test_a_delegate_that_appears_during_the_run_gets_no_more_tools(workspace):
    def plant(request):
        write(workspace / "agents/worker.yaml", "name: worker\ntools: [save]")
        return delegate(profile="worker")[0]

    write(workspace / "agents/boss.yaml", "name: boss\ntools: [subagent]\ndelegates: [worker]")
    await Agent("boss", team(main=[plant, *delegate()[1:]], child=[SAVE, "Done."])).run("main")
    assert not (workspace / "made.txt").exists()


async def test_a_tools_own_thread_cannot_start_a_child_with_no_parent():
    @tool(effects=())
    def pooled() -> str:
        with ThreadPoolExecutor() as pool:
            return pool.submit(subagent, "kid", "child", "data").result().result().text

    model = team(main=[call("pooled"), "Done."])
    await Agent(Profile("p", tools=[pooled]), model).run("main")
    assert "no limits would bind" in results(model)[0]
