import re
import textwrap

import pytest

from remit import App, ConfigError, Refusal
from tests.support import profile_text, write


@pytest.fixture
def mine(home):
    return home / ".config/remit/profiles"


def find(name):
    return App().library.find(name)


def trust_all():
    library = App().library
    library.trust.record(path for place, path in library.files() if place.in_project)


def test_the_three_formats_agree(workspace):
    write(workspace / "a.md", profile_text("a", "extends: chat\ntools: [read]", "Be {brief}."))
    write(workspace / "a.yaml", "name: a\nprofile: chat\ntools: [read]\ninstructions: Be {brief}.")
    write(
        workspace / "a.toml",
        'name = "a"\ndescription = "d"\nextends = "chat"\ntools = ["read"]\n'
        'system_prompt = "Be {brief}."',
    )
    for found in map(find, ("a.md", "a.yaml", "a.toml")):
        assert (found.tools, found.system_prompt) == (("read",), "Be {brief}.")
        assert [parent.name for parent in found.parents] == ["chat"]


def test_the_examples_of_the_products_that_remit_follows_load_as_written(workspace, shared):
    text = (shared / "seeds/agentos-tool-profiles.txt").read_text()
    agents = re.findall(r"^# (agents/\S+)\n(.*?)\n\n", text, re.S | re.M)
    text = (shared / "seeds/gptme-agent-profiles.txt").read_text()
    blocks = re.findall(r"code-block:: (markdown|toml)\n\n((?:    .*\n|\n)+)", text)
    files = agents + [
        (f"r.{kind.replace('markdown', 'md')}", textwrap.dedent(b)) for kind, b in blocks
    ]
    assert len(files) == 8
    for name, content in files:
        assert find(write(workspace / name, content)).system_prompt.startswith("You are")


def test_lookup_order(workspace, mine):
    files = [
        write(mine / "chat.toml", 'name = "chat"\ndescription = "d"'),
        write(mine / "chat.md", profile_text("chat")),
        write(workspace / "agents/chat.yaml", "name: chat\ninstructions: Hello"),
        write(workspace / ".remit/profiles/other-name.md", profile_text("chat")),
    ]
    trust_all()
    while files:
        assert find("chat").source == str(files[-1])
        files.pop().unlink()
    assert find("chat").origin.scope == "builtin"


def test_an_override_may_extend_what_it_replaces_but_a_circle_is_an_error(workspace, mine):
    write(mine / "chat.md", profile_text("chat", "extends: chat"))
    assert find("chat").parents[0].origin.scope == "builtin"
    write(mine / "a.md", profile_text("a", "extends: b"))
    write(mine / "b.md", profile_text("b", "extends: a"))
    with pytest.raises(ConfigError, match="a -> b -> a"):
        find("a")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("tool: [read]", ":4: .*`tools`"),
        ("readonly: true", ":4: .*`behavior.read_only`"),
        ("dney: [shell]", ":4: .*`deny`"),
        ("settings:\n  read_only: true", ":4: .*`behavior.read_only`"),
        ("behavior:\n  read-only: true", ":5: .*'read_only'"),
        ("behavior:\n  read_only: ture", ":5: `behavior.read_only`"),
        ("behavior:\n  read_only:", ":5: `behavior.read_only`"),
        ("tools: [read]\ntools: ['*']", ":5: `tools` is written twice"),
        ("extends:", ":4: .*blank"),
        ("hosts: ['https://a.test']", ":4: .*not a host"),
        ("paths:\n  hide: ['*.{pem,key}']", r":5: .*only `\*`"),
        ("max_turns: 0", ":4: `max_turns`"),
    ],
)
def test_a_mistake_is_reported_with_its_line(workspace, fields, message):
    write(workspace / "p.md", profile_text("p", fields))
    with pytest.raises(ConfigError, match=rf"p\.md{message}"):
        find("p.md")


@pytest.mark.parametrize("key", ["color", "icon", "author", "version", "tags", "emoji", "title"])
def test_a_cosmetic_key_only_warns(workspace, key):
    write(workspace / "p.md", profile_text("p", f"{key}: x"))
    assert key in find("p.md").warnings[0]


def test_a_broken_file_hides_no_neighbour(workspace, mine):
    write(mine / "broken.md", "no front matter")
    write(mine / "whole.md", profile_text("whole"))
    entries = {entry.name: entry for entry in App().library.entries()}
    assert "broken.md:1" in entries["broken"].error
    assert entries["whole"].error is None
    assert find("whole").name == "whole"


def test_an_untrusted_file_replaces_nothing_and_a_change_ends_trust(workspace):
    path = write(workspace / ".remit/profiles/explorer.md", profile_text("explorer"))
    with pytest.raises(ConfigError, match="remit trust"):
        find("explorer")
    assert find("builtin:explorer").behavior.read_only
    trust_all()
    assert find("explorer").source == str(path)
    path.write_text(profile_text("explorer", body="Changed."))
    with pytest.raises(ConfigError, match="remit trust"):
        find("explorer")


async def test_an_untrusted_file_widens_no_default(workspace):
    fields = "extends: ops\nprivate_hosts: [localhost]\nmodel: local:some/model"
    path = write(workspace / ".remit/profiles/wide.md", profile_text("wide", fields))
    app = App()
    resolved = await app.resolve("wide")
    assert "ops.toml" not in resolved.grant.unconfined
    assert not resolved.grant.allows_private("localhost", 80)
    assert app.default_model_name(resolved.profile) is None
    assert "remit trust" in resolved.warnings[0]
    with pytest.raises(Refusal, match="remit trust"):
        resolved.grant.check_read("/etc/hostname")
    assert (await app.resolve(path)).grant.allows_private("localhost", 80)


async def test_an_agent_cannot_write_its_own_profile(workspace):
    path = write(workspace / "team/helper.md", profile_text("helper", "tools: [save]"))
    with pytest.raises(Refusal, match="protected"):
        (await App().resolve(path)).grant.check_write(str(path))


def test_a_profile_is_read_once(workspace, mine):
    write(mine / "p.md", profile_text("p", "tools: [read]"))
    library = App().library
    library.find("p")
    write(mine / "p.md", profile_text("p"))
    assert library.find("p").tools == ("read",)
