"""Time the store: a 2,000-turn session, 10,000 sessions and 100,000 memories.

The sessions are then read through `remit serve` and `remit sessions`. The floor for an append comes
first: one bare INSERT and commit through Python's sqlite3.
"""

import asyncio
import itertools
import random
import sqlite3
import statistics
import sys
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE

from benchmarks.common import arguments, private_home, report
from benchmarks.host import server
from benchmarks.scripted_server import scripted_server
from remit.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, UserMessage
from remit.core.settings import Folders, Settings
from remit.core.store import SessionInfo
from remit.store import open_store

USER = "local"
RANDOM = random.Random(1)
WORDS = [f"word{rank}" for rank in range(30_000)]
# Zipf's law, without the twenty commonest words, which a query leaves out.
WEIGHTS = list(itertools.accumulate(1 / (rank + 20) for rank in range(len(WORDS))))


def prose(words):
    return " ".join(RANDOM.choices(WORDS, cum_weights=WEIGHTS, k=words))


@contextmanager
def timed(figure, count=1, target=None):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit, scale = ("µs each", 1e6 / count) if count > 1 else ("ms", 1e3)
    report(f"{figure}, {unit}", wall * scale)
    report(f"{figure}, CPU {unit}", cpu * scale, target=target)


async def median(figure, action, rounds=7):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        assert await action()
        times.append(time.perf_counter() - start)
    report(f"{figure}, ms", statistics.median(times) * 1e3)


def info(session_id, home):
    return SessionInfo(id=session_id, user=USER, workspace=home, profile="code", model="m")


def bare_inserts(folder):
    with closing(sqlite3.connect(folder / "bare.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t (x)")
        body = prose(30)
        with timed("bare sqlite3 INSERT", 4000):
            for _ in range(4000):
                db.execute("INSERT INTO t VALUES (?)", (body,))


async def long_session(store, home):
    call = ToolCall("call_1", "file_read", '{"path": "src/app.py"}')
    turn = AssistantMessage(prose(15), (call,)), ToolMessage(call.id, "f", (Text(prose(40)),))
    await store.save_session(info("long", home))
    with timed("append, over 2,000 turns", 4000, target=40):
        for entry in turn * 2000:
            await store.append(USER, "long", entry)
    await median("load the 2,000 turns", lambda: store.entries(USER, "long"))


async def many_sessions(store, home):
    names = [RANDOM.randbytes(8).hex() for _ in range(10_000)]
    chats = [(UserMessage((Text(prose(20)),)), AssistantMessage(prose(80))) for _ in names]

    async def run(first):
        for name, entries in zip(names[first::500], chats[first::500], strict=True):
            async with store.hold(USER, name):
                await store.save_session(info(name, home))
                for entry in entries:
                    await store.append(USER, name, entry)
                    await asyncio.sleep(0)

    def search():
        return store.search_chats(USER, home, "word300 word4000", 10)

    with timed("hold, create and append twice, 500 at once", len(names)):
        await asyncio.gather(*map(run, range(500)))
    await median("list the latest of 10,000 sessions", lambda: store.sessions(USER, workspace=home))
    with timed("first search of them, which indexes"):
        assert await search()
    await median("a later search", search)


async def through_the_command_line(env):
    async def sessions(*words):
        command = sys.executable, "-m", "remit", "sessions", *words
        process = await asyncio.create_subprocess_exec(
            *command, env=env, cwd=env["HOME"], stdout=PIPE, stderr=DEVNULL
        )
        return (await process.communicate())[0]

    await median("remit sessions list, of 10,000", lambda: sessions("list"))
    await median("remit sessions show, 2,000 turns", lambda: sessions("show", "long"))


async def through_http(env):
    async def send(request):
        return await (await request.error_for_status(True).build().send()).bytes()

    turn = {"message": "Go on.", "session_id": "long", "profile": "bench"}
    with scripted_server() as model:
        async with server(None, env | model, 2) as (http, _):
            await median("GET /sessions, of 10,000", lambda: send(http.get("sessions")))
            await median("GET a session of 2,000 turns", lambda: send(http.get("sessions/long")))
            await median("POST /chat, on it", lambda: send(http.post("chat").body_json(turn)))


async def many_memories(store):
    texts = [prose(20) for _ in range(100_000)]
    with timed("remember, up to 100,000", len(texts)):
        for number, text in enumerate(texts):
            await store.remember(USER, f"key{number}", text)
    await median("recall by key", lambda: store.memories(USER, key="key777"))
    for kind, query in (
        ("rare words", "word900 word4000"),
        ("common words", "word0 word1 word2"),
        ("common words that no memory holds together", "word0 word1 word2 unheard"),
    ):
        await median(f"search memories, {kind}", partial(store.search_memories, USER, query, 10))


async def main(database):
    env = private_home()
    folder = Path(env["HOME"]).resolve()
    database = database or str(folder / "remit.db")
    settings = f"database = '{database}'\ncontext_window = 1_000_000\n"
    (folder / ".config/remit").mkdir(parents=True)
    (folder / ".config/remit/config.toml").write_text(settings)
    bare_inserts(folder)
    store = open_store(Settings(folders=Folders(folder, folder, folder), database=database))
    try:
        await long_session(store, str(folder))
        await many_sessions(store, str(folder))
        await through_the_command_line(env)
        await through_http(env | {"REMIT_DATABASE": database})
        # No summary was made, so each turn sent the whole session.
        assert len(await store.entries(USER, "long")) == 4000 + 7 * 2
        with timed("delete the 2,000-turn session"):
            assert await store.delete_session(USER, "long")
        await many_memories(store)
    finally:
        await store.aclose()


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--database", help="an empty PostgreSQL database, in place of SQLite")
    asyncio.run(main(parser.parse_args().database))
