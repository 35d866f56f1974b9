import asyncio
import os

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from workload import CHEAPEST, FUNCTIONS, SESSIONS, TURNS, Measured

db = None
if not CHEAPEST:
    from agno.db.sqlite import SqliteDb

    db = SqliteDb(db_file=os.path.expanduser("~/agno.db"))


async def run(turns, sessions):
    agent = Agent(model=OpenAIChat(id=f"turns-{turns}"), tools=FUNCTIONS, db=db, telemetry=False)
    runs = (agent.arun("Go.", session_id=os.urandom(8).hex()) for _ in range(sessions))
    results = await asyncio.gather(*runs)
    assert all((r.content, len(r.tools or ())) == ("Done.", turns - 1) for r in results)


async def main():
    if TURNS > 1:
        await run(2, 1)
    with Measured():
        await run(TURNS, SESSIONS)


asyncio.run(main())
