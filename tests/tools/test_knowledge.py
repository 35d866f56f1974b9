import os
import random

import pytest

from remit import Profile, filesystem, knowledge, skills
from remit.core.errors import ConfigError
from remit.core.folders import default_folders
from remit.tools.knowledge.documents import knowledge_tools
from remit.tools.knowledge.folders import ReadableFolder
from remit.tools.knowledge.index import PASSAGE, passages
from remit.tools.knowledge.skills import context, skill_index, skill_tools
from tests.web.pdfs import pdf, text_page


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def skill(folder, name, front=None):
    front = front or f"name: {name}\ndescription: Use for {name}."
    return write(folder / name / "SKILL.md", f"---\n{front}\n---\nHow to do {name}.\n").parent


@pytest.fixture
def shelf(tmp_path_factory):
    """A folder outside the workspace."""
    return tmp_path_factory.mktemp("shelf")


async def found(g, query):
    result = await g.invoke("kb_search", {"query": query})
    assert not result.is_error, result.text
    return [hit["path"] for hit in result.details]


async def test_a_hit_leads_to_its_place_in_the_document(gate, shelf):
    write(shelf / "hr/policy.md", "\ufeff" + "Filler.\r\n\r\n" * 900 + "# Refunds\r\nIn 30 days.")
    write(shelf / "東京.txt", "私は東京に住んでいます")
    g = await gate(tools=knowledge_tools([shelf]))
    [hit] = (await g.invoke("kb_search", {"query": 'how is a "refund* made?'})).details
    text = (await g.invoke("kb_read", hit)).text
    assert text.endswith("# Refunds\nIn 30 days.")
    assert len(text) <= PASSAGE
    assert await found(g, "東京") == ["東京.txt"]
    assert (await g.invoke("kb_list", {"folder": "hr"})).details["paths"] == ["hr/policy.md"]
    assert "policy.md'?" in (await g.invoke("kb_read", {"path": "hr/polcy.md"})).text


async def test_only_what_changed_is_read_again(gate, shelf, monkeypatch):
    for name in ("apple", "pear", "plum"):
        write(shelf / f"{name[:2]}.md", name)
    g = await gate(tools=knowledge_tools(shelf))
    assert await found(g, "apple") == ["ap.md"]
    read, original = [], ReadableFolder.text
    monkeypatch.setattr(
        ReadableFolder, "text", lambda s, name: read.append(name) or original(s, name)
    )
    write(shelf / "ap.md", "cherries")
    (shelf / "pe.md").unlink()
    assert await found(g, "apple pear") == []
    assert sorted(await found(g, "cherry plum")) == ["ap.md", "pl.md"]
    assert read == ["ap.md"]


async def test_html_and_pdf_are_read_and_files_that_are_not_text_are_reported(gate, shelf):
    write(shelf / "page.html", "<h1>Shipping</h1><script>tracker()</script>")
    write(shelf / "terms.pdf", pdf(text_page("Cover"), text_page("Warranty lasts a year")))
    write(shelf / "photo.png", b"\x89PNG\0")
    write(shelf / "broken.pdf", b"%PDF-1.4 nonsense")
    g = await gate(tools=knowledge_tools([shelf]))
    result = await g.invoke("kb_search", {"query": "shipping"})
    assert "# Shipping" in result.text
    assert "cannot be searched: 2" in result.text
    assert await found(g, "tracker warranty") == ["terms.pdf"]


async def test_nothing_outside_the_folder_or_hidden_in_it_is_reached(gate, shelf):
    docs = shelf / "docs"
    write(shelf / "outside.md", "secret")
    write(docs / ".env", "secret")
    write(docs / "pay/salaries.md", "secret")
    (docs / "link.md").symlink_to(shelf / "outside.md")
    wide = await gate(tools=knowledge_tools([docs]))
    assert await found(wide, "secret") == ["pay/salaries.md"]
    g = await gate(tools=knowledge_tools([docs]), paths={"hide": [str(docs / "pay")]})
    assert await found(g, "secret") == []
    assert (await g.invoke("kb_list", {})).details["paths"] == []
    for path in ("../outside.md", str(shelf / "outside.md"), "link.md", ".env", "pay/salaries.md"):
        assert (await g.invoke("kb_read", {"path": path})).is_error


async def test_a_profiles_own_read_list_and_links_in_the_workspace_hold(gate, shelf, workspace):
    write(shelf / "a.md", "secret")
    (workspace / "docs").symlink_to(shelf)
    linked = await gate(tools=knowledge_tools([workspace / "docs"]))
    limited = await gate(tools=knowledge_tools([shelf]), paths={"read": ["src"]})
    for g in (linked, limited):
        assert (await g.invoke("kb_read", {"path": "a.md"})).refusal.rule == "paths.read"


async def test_capabilities_work_beside_a_narrow_filesystem_until_a_profile_narrows_them(
    gate, shelf, workspace
):
    write(workspace / "docs/a.md", "Refunds")
    skill(shelf, "release")
    both = Profile("both", capabilities=[filesystem("policies"), knowledge("docs"), skills(shelf)])
    g = await gate(both)
    assert await found(g, "refund") == ["a.md"]
    assert (await g.invoke("skill_load", {"name": "release"})).text == "How to do release."
    narrower = await gate(extends=[both], paths={"read": ["policies"]})
    assert (await narrower.invoke("kb_read", {"path": "a.md"})).refusal


async def test_folders_come_from_the_settings_and_keep_their_documents_apart(gate, shelf):
    write(shelf / "a/docs/x.md", "first")
    write(shelf / "b/docs/x.md", "second")
    write(
        default_folders().config / "config.toml",
        f'knowledge = ["{shelf}/a/docs", "{shelf}/b/docs"]',
    )
    g = await gate(tools=["tool::kb_*"])
    assert (await g.invoke("kb_list", {})).details["paths"] == ["docs/x.md", "docs~2/x.md"]
    assert (await g.invoke("kb_read", {"path": "docs~2/x.md"})).text == "second"


async def test_with_nothing_set_up_the_tools_are_not_offered(gate):
    g = await gate(tools=["tool::kb_*", "skill_load", "time_now"])
    assert list(g.tools) == ["time_now"]


def test_passages_cover_any_text_exactly():
    rng = random.Random(1)
    for _ in range(200):
        text = "".join(rng.choices(["\n", "\n#", " ", "x" * 300, "é"], k=rng.randrange(80)))
        pieces = list(passages(text))
        assert "".join(piece for _, piece in pieces) == text
        assert all(text.startswith(p, at) and 0 < len(p) <= PASSAGE for at, p in pieces)


async def test_a_skill_is_listed_then_loaded_with_its_files(gate, shelf):
    write(skill(shelf, "release") / "references/style.md", "Be brief.")
    write(shelf / "notes.md", "not part of a skill")
    write(shelf / "no/SKILL.md", "\ufeff---\r\ndescription: >\r\n  Two\r\n  lines\r\n---\r\nBody")
    assert skill_index([shelf]).endswith("- no: Two lines\n- release: Use for release.")
    g = await gate(tools=skill_tools([shelf]))
    loaded = (await g.invoke("skill_load", {"name": "release"})).text
    assert loaded.startswith("How to do release.")
    assert "references/style.md" in loaded
    style = await g.invoke("skill_load", {"name": "release", "file": "references/style.md"})
    assert style.text == "Be brief."
    assert (await g.invoke("skill_load", {"name": "release", "file": "../notes.md"})).refusal
    assert "'release'?" in (await g.invoke("skill_load", {"name": "relase"})).text


async def test_the_users_skills_are_found_and_a_projects_are_not(gate, shelf, workspace):
    own = default_folders().config / "skills"
    skill(own, "broken", "name: broken")
    skill(workspace / ".agents/skills", "project")
    os.symlink(skill(shelf, "linked"), own / "linked")
    events = []
    g = await gate(tools=["skill_load"], emit=events.append)
    assert (await context(g.session)).splitlines()[1:] == ["- linked: Use for linked."]
    assert "broken/SKILL.md: it needs a `description`" in events[-1].text
    assert (await g.invoke("skill_load", {"name": "linked"})).text == "How to do linked."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Just prose", "front matter is missing"),
        ("---\nname: x\n---\n", "needs a `description`"),
        ("---\nname: [a]\ndescription: d\n---\n", "`name` must"),
        ("---\ndescription: " + "[" * 50 + "\n---\n", "levels deep"),
    ],
    ids=["no front matter", "no description", "list as name", "deep"],
)
def test_a_broken_skill_is_named_with_its_cause(shelf, text, cause):
    write(shelf / "x/SKILL.md", text)
    with pytest.raises(ConfigError, match=rf"x/SKILL\.md:.*{cause}"):
        skill_index([shelf])


async def test_kb_read_suggests_a_name_that_it_takes_and_flags_lost_letters(gate, workspace):
    (workspace / "kb").mkdir()
    (workspace / "kb/menu.txt").write_bytes("café".encode("cp1252"))
    g = await gate(tools=knowledge_tools("kb"))
    assert (await g.invoke("kb_read", {"path": "menu.md"})).text.endswith("mean 'menu.txt'?")
    assert "not UTF-8" in (await g.invoke("kb_read", {"path": "menu.txt"})).text
