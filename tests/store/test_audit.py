"""The audit record's chain, queries, deletion and expiry, on both databases."""

import asyncio
import hashlib
import json
import sqlite3
import sys
import time
from contextlib import closing

import msgspec
import pytest

from remit.core.audit import AuditFilter, AuditRecord, every_record
from remit.core.errors import ConfigError
from remit.store import chain
from tests.store.values import chat

DAY = 86_400
WRITER = """
import asyncio, sys, time
from remit.core.audit import AuditRecord
from remit.core.settings import Settings
from remit.store import open_store

async def main():
    store = open_store(Settings(folders=None, database=sys.argv[1]))
    print(flush=True)
    sys.stdin.read()
    for n in range(25):
        record = AuditRecord(time=time.time(), kind="call", session_id=sys.argv[2], arguments=n)
        store.audit.add(record)
        await store.audit.flush()
    await store.aclose()

asyncio.run(main())
"""


async def add(store, count=1, **fields):
    for number in range(count):
        usual = {"time": time.time(), "kind": "call", "user": "ann", "session_id": "s"}
        store.audit.add(AuditRecord(**usual | {"arguments": {"n": number}} | fields))
    await store.audit.flush()


def run_sql(database, statements):
    if database.startswith("postgresql"):
        import psycopg

        with psycopg.connect(database, autocommit=True) as connection:
            connection.execute(statements)
    else:
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript(statements)


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("UPDATE remit_audit SET arguments = '{}' WHERE number = 2", "arguments of record 2 were"),
        ("UPDATE remit_audit SET arguments = NULL WHERE number = 2", "arguments of record 2 were"),
        ("UPDATE remit_audit SET arguments = NULL, salt = NULL WHERE number = 2", "2 are gone"),
        ("DELETE FROM remit_audit WHERE number = 1", "Record 1 is missing"),
        ("DELETE FROM remit_audit WHERE number = 3", "Record 3 is missing"),
        ("DELETE FROM remit_audit WHERE number = 5", "Record 5 is missing"),
        ("DELETE FROM remit_audit", "Records 1 to 5 are missing"),
        ("DELETE FROM remit_audit_head", "head"),
        ("UPDATE remit_audit SET number = -1 WHERE number = 5", "Record -1 was"),
        (
            """UPDATE remit_audit SET number = number + 100 WHERE number IN (2, 3);
            UPDATE remit_audit SET number = 105 - number WHERE number > 100""",
            "Record 2 was changed, moved",
        ),
    ],
)
async def test_tampering_fails_verification(store, database, sql, problem):
    await add(store, 5)
    assert not (await store.audit.verify()).problem
    run_sql(database, sql)
    assert problem in (await store.audit.verify()).problem


async def test_every_column_is_covered(store, database):
    await add(store, 3)
    for column in chain.COLUMNS.split(", ")[1:]:
        change, back = f"{column} || 'x'", f"substr({column}, 1, length({column}) - 1)"
        if column == "time":
            change = back = "-time"
        run_sql(database, f"UPDATE remit_audit SET {column} = {change} WHERE number = 2")
        assert "ecord 2 " in (await store.audit.verify()).problem, column
        run_sql(database, f"UPDATE remit_audit SET {column} = {back} WHERE number = 2")
    assert not (await store.audit.verify()).problem


async def test_a_gap_at_the_end_stays_visible_after_more_records(store, database):
    await add(store, 3)
    run_sql(database, "DELETE FROM remit_audit WHERE number = 3")
    await add(store)
    assert (await store.audit.verify()).problem == "Record 3 is missing."


async def test_only_a_kept_head_shows_a_chain_that_was_written_anew(store, database):
    await add(store, 3)
    head = (await store.audit.verify()).head
    await add(store)
    assert not (await store.audit.verify(head)).problem
    run_sql(database, "DELETE FROM remit_audit; UPDATE remit_audit_head SET number = 0, hash = ''")
    await add(store, 4)
    assert not (await store.audit.verify()).problem
    assert "does not hold record 3" in (await store.audit.verify(head)).problem
    with pytest.raises(ConfigError, match="NUMBER:HASH"):
        await store.audit.verify("three")


async def test_an_export_can_be_checked_by_the_documented_recipe(store):
    await add(store, 2, arguments={"text": "é\0\n"}, tool="tool::x")

    def compact(value):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    def sha(text):
        return hashlib.sha256(text.encode()).hexdigest()

    last = ""
    for record in json.loads(msgspec.json.encode(await store.audit.records(None))):
        assert record["digest"] == sha(record["salt"] + compact(record["arguments"]))
        fields = [record[name] for name in ("number", "time", *chain.TEXTS, "digest")]
        assert record["hash"] == (last := sha(last + compact(fields)))
    assert last


async def test_any_text_can_be_recorded(store):
    await add(store, user="a\0\ud800", tool="\uffff", arguments={"a": "\0\udc80"})
    [record] = await store.audit.records("a\0\ud800")
    assert (record.tool, record.arguments) == ("\uffff", {"a": "\0?"})
    assert not (await store.audit.verify()).problem


async def test_filters_and_pages(store):
    await add(store, tool="tool::file_read", time=100, front="cli")
    await add(store, tool="mcp::git::log", time=200, session_id="child", parent_id="s")
    await add(store, tool="tool::fileXread", session_id="grandchild", parent_id="child")
    await add(store, user="bob", decision="refused", kind="connection")

    async def numbers(user="ann", **wanted):
        return [r.number for r in await store.audit.records(user, AuditFilter(**wanted))]

    assert await numbers(None) == [1, 2, 3, 4]
    assert await numbers(session_id="s") == [1, 2, 3]
    assert await numbers(session_id="child") == [2, 3]
    assert await numbers("bob", session_id="s") == [4]
    assert await numbers(tool="file_read") == await numbers(front="cli") == [1]
    assert await numbers(tool="mcp::*") == await numbers(since=150, until=250) == [2]
    assert await numbers(None, decision="refused") == await numbers(None, kind="connection") == [4]
    assert await numbers(after=1, before=10**30) == [2, 3]
    assert [r.number for r in await store.audit.records("ann", limit=1, newest_first=True)] == [3]
    assert len([r async for r in every_record(store.audit, None, AuditFilter())]) == 4


async def test_deleting_a_session_removes_its_arguments_and_keeps_the_chain(store):
    await chat(store, "child", "Hello", parent_id="s")
    await add(store, 2)
    await add(store, session_id="child", parent_id="s")
    await add(store, session_id="other")
    await add(store, user="bob")
    # The parent has no model, so only the record knows it.
    assert await store.delete_session("ann", "s")
    assert not await store.delete_session("ann", "s")
    assert await store.session("ann", "child") is None
    records = await store.audit.records(None)
    assert [r.arguments for r in records[:5]] == [None, None, None, {"n": 0}, {"n": 0}]
    assert {(r.kind, r.session_id) for r in records[5:]} == {
        ("deletion", "s"),
        ("deletion", "child"),
    }
    found = await store.audit.verify()
    assert (found.problem, found.records, found.erased) == ("", 7, 3)


async def test_deleted_words_are_in_no_file(connect, tmp_path):
    store = connect(str(tmp_path / "store.db"))
    await chat(store, "kept", "plain talk")
    await chat(store, "s", "the zqxjvk plan " + "filler " * 2000)
    await add(store, arguments={"path": "zqxjvk"})
    await store.remember("ann", "k", "wvkqzj")
    assert await store.search_chats("ann", "/w", "zqxjvk", 5)
    await store.delete_session("ann", "s")
    await store.forget("ann", "k")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    assert b"plain" in stored
    assert b"qxjvk" not in stored and b"vkqzj" not in stored
    assert await store.search_chats("ann", "/w", "plain", 5)


async def test_old_records_expire_and_the_chain_holds(store, database, monkeypatch):
    monkeypatch.setattr(chain, "_PAGE", 3)
    await add(store, 7, time=time.time() - 100 * DAY)
    await add(store, 2)
    await store.audit.expire(200)
    assert (await store.audit.verify()).expired == 0
    await store.audit.expire(90)
    found = await store.audit.verify()
    assert (found.problem, found.expired) == ("", 7)
    assert [r.number for r in await store.audit.records("ann")] == [8, 9]
    run_sql(database, "DELETE FROM remit_audit WHERE number = 8")
    assert (await store.audit.verify()).problem == "Record 8 is missing."


async def test_16_processes_lose_no_record(store, database):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    writers = [
        await asyncio.create_subprocess_exec(
            sys.executable, "-c", WRITER, database, str(n), **pipes
        )
        for n in range(16)
    ]
    for writer in writers:
        await writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    ended = asyncio.gather(*(writer.wait() for writer in writers))
    while not ended.done():
        assert not (await store.audit.verify()).problem
        await asyncio.sleep(0.1)
    assert await ended == [0] * 16
    records = await store.audit.records(None, limit=1000)
    for n in range(16):
        assert [r.arguments for r in records if r.session_id == str(n)] == list(range(25))
    found = await store.audit.verify()
    assert (found.problem, found.records) == ("", 400)


async def test_waiting_sessions_share_writes_and_a_cancelled_one_loses_nothing(store):
    tasks = [asyncio.create_task(add(store, session_id=str(n))) for n in range(50)]
    await asyncio.sleep(0)
    tasks[0].cancel()
    await asyncio.wait(tasks)
    assert sorted(int(r.session_id) for r in await store.audit.records(None)) == list(range(50))
