"""What the store promises, on both databases."""

import asyncio
import random

import pytest

from remit.core.messages import (
    AssistantMessage,
    Image,
    Reasoning,
    Summary,
    Text,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from remit.core.store import StoreError, may_see
from remit.core.words import excerpt, query_terms, terms
from remit.policy.grant import Grant
from remit.policy.history import read_limits
from remit.policy.limits import Allowlist, Rule
from remit.store.encoding import pack, unpack
from tests.store.values import chat, info, said

ODD = [
    "nul\0byte",
    "'); DROP TABLE remit_sessions; --",
    'say "hi" NEAR(a b) OR * ^x -y terms:z',
    "100% _ ? %s {x} \\ \\u0000",
    "東京タワー 🙂 \uffff0041",
    "a & b | !c <-> d:*",
]


def ids(sessions):
    return [session.id for session in sessions]


async def search(store, query, **options):
    hits = await store.search_chats("ann", "/w", query, 10, **options)
    return [(hit.session.id, hit.position) for hit in hits]


async def test_every_kind_of_entry_comes_back_in_order(store):
    entries = [
        UserMessage((Text("look"), Image(bytes(range(256)) * 5000))),
        AssistantMessage(
            "ok", (ToolCall("1", "f", "{bad", {"s": 1}),), (Reasoning("x", {"a": [1]}),), Usage(3)
        ),
        ToolMessage("1", "f", (Text("no"),), True, "tool::f", "deny"),
        Summary("so far", 2),
        *(said(str(number)) for number in range(130)),
    ]
    await chat(store, "s", *entries)
    for start in (0, 3, 70, 134, 10**30):
        assert await store.entries("ann", "s", start) == entries[start:]


async def test_saving_again_changes_the_profile_but_not_the_title(store):
    await store.save_session(info(title="first"))
    created = (await store.session("ann", "s")).created
    await store.save_session(info(title="second", profile="chat", offered=("a", "b")))
    found = await store.session("ann", "s")
    assert (found.title, found.profile, found.offered) == ("first", "chat", ("a", "b"))
    assert found.created == created > 0


async def test_sessions_are_listed_by_last_change(store):
    for name in "abc":
        await chat(store, name, "hi")
    await chat(store, "far", workspace="/other")
    await chat(store, "child", parent_id="b")
    await store.append("ann", "a", said("again"))
    assert ids(await store.sessions("ann")) == ["a", "far", "c", "b"]
    assert ids(await store.sessions("ann", workspace="/w", limit=1, offset=1)) == ["c"]
    assert ids(await store.sessions("ann", parent_id="b")) == ["child"]
    assert await store.sessions("ann", limit=-1) == []


async def test_one_user_cannot_reach_anothers_rows(store):
    await chat(store, "s", "secret plan")
    await store.remember("ann", "plan", "secret")
    assert await search(store, "secret")
    assert await store.session("bob", "s") is None
    assert not await store.sessions("bob")
    assert not await store.entries("bob", "s")
    assert not await store.search_chats("bob", "/w", "secret", 5)
    assert not await store.memories("bob")
    assert not await store.search_memories("bob", "secret", 5)
    assert not await store.forget("bob", "plan")
    assert not await store.delete_session("bob", "s")
    with pytest.raises(StoreError, match="does not exist"):
        await store.append("bob", "s", said("mine"))
    await chat(store, "s", "mine", user="bob")
    assert await store.entries("ann", "s") == [said("secret plan")]


async def test_deleting_takes_descendants_entries_and_index(store):
    await chat(store, "kept", "pear")
    await chat(store, "s", "apple")
    await chat(store, "child", "x", parent_id="s")
    await chat(store, "grandchild", "y", parent_id="child")
    assert await search(store, "apple")
    assert await store.delete_session("ann", "s")
    assert await store.session("ann", "grandchild") is None
    assert not await store.entries("ann", "child")
    await chat(store, "s", ToolMessage("1", "f", ()))
    assert not await search(store, "apple")
    assert await search(store, "pear") == [("kept", 0)]


async def test_search_finds_what_was_said_and_keeps_up(store):
    call = AssistantMessage("Deploying now", (ToolCall("1", "f", '{"k": "argument"}'),))
    await chat(store, "s", "how do we deploy", call, ToolMessage("1", "f", (Text("result"),)))
    await chat(store, "far", "deploy", workspace="/other")
    assert sorted(await search(store, "deployed")) == [("s", 0), ("s", 1)]
    assert not await search(store, "argument result")
    assert not await search(store, "deploy", skip="s")
    await store.append("ann", "s", said("with Kubernetes"))
    assert await search(store, "kubernetes") == [("s", 3)]


async def test_texts_with_every_word_come_first_and_the_rest_follow(store):
    texts = {"all": "red kiwi " + "filler " * 200, "rare": "kiwi kiwi kiwi"}
    for key, text in (texts | {f"n{number}": "red" for number in range(5)}).items():
        await store.remember("ann", key, text)
    for limit in (1, 3):
        found = await store.search_memories("ann", "red kiwi", limit)
        assert [memory.key for memory in found] == ["all", "rare", "n4"][:limit]


async def test_search_indexes_more_than_a_batch(store, monkeypatch):
    monkeypatch.setattr("remit.store.sessions._BATCH", 3)
    for name in "abc":
        await chat(store, name, *(f"{name}{number}" for number in range(6)))
    assert sorted(await search(store, "a5 b0 c3")) == [("a", 5), ("b", 0), ("c", 3)]


async def test_odd_text_stays_text(store):
    for text in ODD:
        await chat(store, text, text, user=text, title=text, workspace=text, limits=(text,))
        [session] = await store.sessions(text, workspace=text, reader=(text,))
        assert (session.id, session.user, session.title, session.limits) == (*[text] * 3, (text,))
        assert await store.entries(text, text) == [said(text)]
        assert len(await store.search_chats(text, text, text, 5)) == 1
        await store.remember(text, text, text)
        [memory] = await store.search_memories(text, text, 5)
        assert (memory.key, memory.text) == (text, text)
        assert await store.search_memories(text, '"*', 5) == []
        assert await store.forget(text, text)


async def test_bytes_that_are_not_utf8_lose_no_message(store):
    await chat(store, "s", "caf\udce9 ok", workspace="/caf\udce9")
    assert await store.entries("ann", "s") == [said("caf? ok")]
    assert (await store.session("ann", "s")).workspace == "/caf\udce9"


async def test_concurrent_appends_all_land(store, connect, database):
    await chat(store, "s")
    writers = [store, connect(database)] * 25
    await asyncio.gather(*(w.append("ann", "s", said(str(n))) for n, w in enumerate(writers)))
    assert sorted(int(entry.text) for entry in await store.entries("ann", "s")) == list(range(50))


async def test_memories_are_replaced_ranked_and_forgotten(store):
    for number in range(20):
        await store.remember("ann", f"n{number}", "the user likes this project")
    await store.remember("ann", "pet", "has a dog")
    await store.remember("ann", "pet", "has two cats, which sleep all day long")
    await store.remember("ann", "last", "the user likes tea")
    assert (await store.search_memories("ann", "what cat does the user", 3))[0].key == "pet"
    assert not await store.search_memories("ann", "dog", 3)
    assert [m.key for m in await store.memories("ann", limit=2)] == ["last", "pet"]
    assert await store.forget("ann", "pet")
    assert not await store.search_memories("ann", "cats", 3)
    assert not await store.memories("ann", key="pet")


def limits(hide=(), read=(".",), **fields):
    rules = tuple(Rule(pattern, "p.md") for pattern in hide)
    lists = (Allowlist(read, "p.md"),)
    return read_limits(Grant(profile="p", workspace="/w", hide=rules, read=lists, **fields))


@pytest.mark.parametrize(
    ("reader", "session", "visible"),
    [
        (limits(), limits(), True),
        (limits(), limits(hide=[".env"]), True),
        (limits(hide=[".env"]), limits(), False),
        (limits(hide=[".env"]), limits(hide=[".env", "keys"]), True),
        (limits(read=("src",)), limits(), False),
        (limits(read=("src",)), limits(hide=["src"]), False),
        (limits(), limits(read=(".", "/etc")), False),
        (limits(read=(".", "/etc")), limits(), True),
        (limits(), limits(unconfined="p.md"), False),
        (limits(), (), False),
    ],
)
def test_a_reader_sees_only_sessions_that_could_read_no_more(reader, session, visible):
    assert may_see(reader, session) is visible


async def test_a_session_once_resumed_wider_stays_hidden(store):
    narrow = limits(hide=[".env"])
    await chat(store, "s", "token", limits=narrow)
    assert await search(store, "token", reader=narrow)
    await chat(store, "s", limits=limits())
    await chat(store, "s", limits=narrow)
    assert not await search(store, "token", reader=narrow)
    assert not await store.sessions("ann", reader=narrow)
    assert await search(store, "token", reader=limits())


def test_packing_round_trips_any_text():
    rng = random.Random(1)
    for _ in range(2000):
        text = "".join(rng.choices("\0\uffff\ud800\udfff0f\\\né", k=rng.randrange(12)))
        assert b"\0" not in pack(text).encode()
        assert unpack(pack(text)) == text


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Café Straße", "CAFE strasse"),
        ("私は東京に住んでいます", "東京"),
        ("我的猫很可爱", "猫"),
        ("서울에서 만나요", "서울"),
        ("मुझे किताब पसंद है", "किताब"),
        ("call get_user_name()", "users"),
        ("To be", "to be"),
    ],
)
def test_words_match_across_forms_and_scripts(text, query):
    assert query_terms(query)
    assert set(query_terms(query)) <= set(terms(text))


def test_an_excerpt_holds_the_match_wherever_it_is():
    for before in range(0, 200, 7):
        shown = excerpt("lorem " * before + "needle " + "ipsum " * (200 - before), ["needl"])
        assert "needle" in shown
        assert len(shown) < 290
