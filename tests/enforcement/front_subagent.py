"""The profile as a child of an agent that has every tool."""

import os
from unittest.mock import patch

from remit import Agent, Profile
from remit.core.events import ChildEvent, Started, ToolFinished
from remit.core.messages import text_of
from tests.enforcement.fronts import Attempt, Rejected, Reply
from tests.model_server import ModelServer


async def attempt(workspace, profile, calls, use_subprocess=False):
    start = (
        "agent_spawn",
        {
            "agent_id": "child",
            "prompt": "Go.",
            "profile": profile,
            "use_subprocess": use_subprocess,
        },
    )
    script = [[start, ("agent_wait", {})], *([each] for each in calls), "Done.", "Done."]
    with ModelServer(script) as server, patch.dict(os.environ, server.env):
        agent = Agent(Profile("parent", tools=["*"], tool_budget=0), workspace=workspace)
        events = [event async for event in agent.stream("Delegate.")]
    spawned = next(event for event in events if isinstance(event, ToolFinished))
    if spawned.is_error:
        raise Rejected(text_of(spawned.content))
    inner = [event.event for event in events if isinstance(event, ChildEvent)]
    replies = [Reply(text_of(e.content), e.is_error) for e in inner if isinstance(e, ToolFinished)]
    return Attempt(next(event for event in inner if isinstance(event, Started)).tools, replies)
