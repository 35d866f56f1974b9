"""Files as people save them, and as they break them."""

import random
import re
from pathlib import Path

import pytest

from remit import App, ConfigError, Profile
from remit.profiles.files import MAX_FILE_BYTES, parse_profile
from remit.profiles.settings_files import SettingsFiles
from remit.profiles.writing import written_fields
from remit.review.compare import compare
from remit.review.dry_run import DryRun
from tests.support import profile_text, write

CLEAN = profile_text("p", "tools: [read, shell]\ndeny: [file_glob]", "Use {braces}.\n---\nMore.")
NO_SETTINGS = SettingsFiles(Path("/x"), lambda place: [], Path.read_text)


def parse(text, name="p.md"):
    content = text if isinstance(text, bytes) else text.encode()
    return parse_profile(content, Path("/x") / name, NO_SETTINGS)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n \n" + CLEAN,
        "<!-- Generated.\nDo not edit. -->\n" + CLEAN,
        "# Do not edit.\n\n" + CLEAN,
        f"````chatagent\n{CLEAN}\n````\n",
        f"<!-- Generated. -->\n~~~md\n{CLEAN}\n~~~",
        CLEAN.replace("tools:", "\t\ntools:"),
        CLEAN.replace("[read, shell]", "read, shell"),
        CLEAN.replace("[read, shell]", "\n- read\n- shell"),
    ],
)
def test_the_way_a_file_is_saved_changes_nothing(saved):
    assert written_fields(parse(saved)) == written_fields(parse(CLEAN))


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".remit/profiles/a.toml", 'description = "d"\nname = "p"\ntools = ["read"]\n'),
        (".remit/profiles/a.md", "---\ndescription: d\nname: p\ntools: [read]\n---\n"),
        ("agents/a.yaml", "description: d\nname: p\ntools: [read]\n"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r"])
@pytest.mark.parametrize(("above", "below"), [("", ""), ("\n```text\n", "```\n\n")])
def test_a_profile_is_found_in_a_code_fence_and_with_any_line_ends(
    workspace, path, text, line_end, above, below
):
    write(workspace / path, "").write_bytes((above + text + below).replace("\n", line_end).encode())
    found = App().library.find("p")
    assert written_fields(found) == {"name": "p", "description": "d", "tools": ("read",)}
    line = (above + text).partition("tools")[0].count("\n") + 1
    assert (found.warnings, found.origin.where("tools")) == ((), f"{workspace / path}:{line}")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.toml", 'name = "p"\ndescription =\xa0"d"', ":2: .*no-break"),
        ("p.yaml", "name: p\nbehavior:\n\tread_only: true\n", ":3: .*not tabs"),
    ],
)
def test_a_character_that_cannot_be_seen_is_named(name, text, cause):
    with pytest.raises(ConfigError, match=cause):
        parse(text, name)


def test_yaml_has_the_values_of_version_1_2_or_is_refused():
    fields = "commands: {deny: [?page, a:b, :x]}\n\t\nprivate_hosts: [::1]"
    found = parse(profile_text("p", fields).replace("A test profile", "a\u2028b ?c"))
    assert (found.commands.deny, found.private_hosts) == (("?page", "a:b", ":x"), ("::1",))
    assert (found.description, found.warnings) == ("a\u2028b ?c", ())
    with pytest.raises(ConfigError, match="Line 4 has the anchor &build:linux"):
        parse(profile_text("p", "model: &build:linux one"))


@pytest.mark.parametrize(
    "description",
    [
        "Use it when: tests fail",
        'Reviews code.\nContext: a change\nuser: "Look"\n\nuser: "Again"\n<example>',
        '"Quoted" at the start',
        "[WIP] `a` *b*",
    ],
)
def test_a_description_that_is_not_yaml_is_kept_with_every_restriction(description):
    found = parse(CLEAN.replace("A test profile", description))
    assert written_fields(found) == written_fields(parse(CLEAN)) | {"description": description}
    assert re.match(r"/x/p\.md:\d+: ", found.warnings[0])


@pytest.mark.parametrize("above", ["Some prose.\n", "# Title\n---\nStatus: draft\n"])
def test_a_rule_in_a_page_of_prose_is_not_front_matter(above):
    with pytest.raises(ConfigError, match=":1: front matter is missing"):
        parse(above + CLEAN)


def test_a_list_below_a_repaired_description_is_a_key_of_its_own():
    fields = "tags:\n  - network\ncapabilities:\n  allowed_tools: [Read]"
    found = parse(profile_text("p", fields).replace("A test profile", "When: always"))
    assert (found.description, found.tools) == ("When: always", ("tool::file_read",))


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        (f"? {'k' * 5000}\n: [a]", "key is over 1,000"),
        ("\n".join(f"k{n}: v" for n in range(501)), "500 keys"),
        (f"paths: {{hide: ['{'{,' * 100_000}']}}", "1,000 characters"),
        (f"paths:\n  hide: {'a,' * 2001}", "2,000 entries"),
    ],
    ids=["key", "keys", "entry", "entries"],
)
def test_what_would_be_slow_to_resolve_is_refused(fields, limit):
    with pytest.raises(ConfigError, match=limit):
        parse(profile_text("p", fields))


def test_a_long_toml_key_is_not_repeated_for_each_of_its_items():
    text = f'name = "p"\ndescription = "d"\n{"k" * 5000} = ["a", "b"]\n'
    assert max(map(len, parse(text, "p.toml").origin.lines)) < 500


@pytest.mark.parametrize("tools", ["*", "[*]", "\n  - *"])
def test_a_bare_star(tools):
    assert parse(CLEAN.replace("[read, shell]", tools)).tools == ("*",)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("tools: [read]\nmore text\ntools: [shell]", r":[45]: not valid YAML"),
        ("tools: [read]\ntools: [shell]", ":5: `tools` is written twice"),
        ("  tools: [read]", ":4: `tools` could be a key or part of `description`"),
        ("tools [read]", ":4: `tools` could be"),
        ("tools:\xa0[read]", ":4: a no-break"),
        ("dney: [shell]", ":4: .*`deny`"),
        ("deny: [shell ipython]", ":4: .*not one tool"),
        ("commands: {deny: 'rm *, sudo *'}", ":4: .*as a list"),
    ],
)
def test_a_repair_never_swallows_a_restriction(fields, message):
    with pytest.raises(ConfigError, match=message):
        parse(profile_text("p", fields).replace("A test profile", "When: always"))


async def test_claude_codes_names_work_in_remits_own_files(workspace):
    profile = Profile("p", tools=["Read", "Write", "todo_write"], deny=["TodoWrite", "Grep", "LS"])
    granted = set((await App().resolve(profile)).grant.tools)
    assert granted == {"tool::file_read", "tool::file_glob", "tool::file_write"}


async def test_a_deny_for_an_absent_server_takes_no_built_in_tool(workspace):
    profile = Profile("p", tools=["file_read"], deny=["mcp::disk::file_read"])
    assert list((await App().resolve(profile)).grant.tools) == ["tool::file_read"]


def test_a_large_file_and_an_alias_bomb_are_refused(workspace):
    write(workspace / "large.md", profile_text("p", body="x" * MAX_FILE_BYTES))
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 12)]
    write(workspace / "bomb.md", profile_text("p", "\n".join(["k0: &k0 [x]", *levels])))
    write(workspace / "deep.md", profile_text("p", "k: " + "[" * 100_000))
    for name, cause in (("large", "1 MiB"), ("bomb", "20,000 values"), ("deep", "20 levels")):
        with pytest.raises(ConfigError, match=cause):
            App().library.find(f"{name}.md")


# The marked stretches are restrictions' keys and fixed words, which a slip must not disarm.
# A path, host or command that is mistyped is simply another one, which no loader can tell.
SEEDS = {
    ".remit/profiles/p.md": (
        "---\nname: p\ndescription: Use when: reviewing\n<tools: [>read, save, shell<]\n"
        "deny: [tool::file_glob, save]\nbehavior:\n  no_network: true\n  confirm_writes: true\n"
        "paths:\n  hide: >[secrets]\n<commands:\n  deny: >['rm *']\n---\nBody\n"
    ),
    ".remit/profiles/p.toml": (
        'name = "p"\ndescription = "d"\n<tools = [>"read", "shell"<]\ndeny = ["file_search"]\n'
        "[behavior]\nread_only = true\n>"
    ),
    "agents/p.yaml": "name: p\n<profile: explorer\ndeny: [chats]\n>instructions: Hello\n",
    ".claude/agents/p.md": (
        "---\nname: p\ndescription: Reviews\n<tools: >Read, Write, Bash, Grep\n"
        "<disallowedTools: Bash, Grep\npermissionMode: plan\n>---\nBody\n"
    ),
    ".github/agents/p.md": "---\ndescription: Plans\n<tools: ['read', 'search']\n>---\nBody\n",
    ".opencode/agent/p.md": (
        "---\ndescription: Plans\n<tools:\n  grep: false\npermission:\n  edit: deny\n"
        "  webfetch: deny\n  bash: ask\n>---\nBody\n"
    ),
    ".codex/agents/p.toml": '<sandbox_mode = "read-only"\n>developer_instructions = "x"\n',
}


def slip(text, at, chance):
    """One slip of the hand. A `#` is left out, since a comment is a rule taken out on purpose."""
    typed = chance.choice("abcdefghijklmnopqrstuvwxyzAT_- \t\n:,'\"[]")
    return chance.choice(
        [
            text[:at] + text[at + 1 :],
            text[:at] + typed + text[at:],
            text[:at] + typed + text[at + 1 :],
            text[:at] + text[at + 1 : at + 2] + text[at] + text[at + 2 :],
        ]
    )


@pytest.mark.parametrize("name", SEEDS)
def test_no_slip_in_a_restriction_widens_the_grant(workspace, name):
    dry_run, chance = DryRun(App()), random.Random(7)
    clean, marked = "", []
    for number, part in enumerate(re.split("[<>]", SEEDS[name])):
        marked += range(len(clean), len(clean) + len(part)) if number % 2 else ()
        clean += part
    meant, loaded, widened = dry_run.library.link(parse(clean, name)), 0, []
    for _ in range(250):
        text = slip(clean, chance.choice(marked), chance)
        try:
            found = dry_run.library.link(parse(text, name))
        except ConfigError:
            continue
        loaded += 1
        if written_fields(found) == written_fields(meant):
            continue
        changes = compare(dry_run, meant, dry_run, found).changes
        # A mistyped name in `tools` is a dead pattern, which grants nothing.
        live = dry_run.resolve(found).grant.tools
        wider = [
            c for c in changes if c.direction == "wider" and (c.rule != "tools" or c.item in live)
        ]
        widened += [(text, wider[0])] if wider else []
    assert loaded > 10
    assert widened == []


@pytest.mark.parametrize("name", [*SEEDS, "agents/p/agent.toml", "gptme/profiles/p.md"])
def test_no_mutation_crashes_the_loader(workspace, name):
    dry_run, chance = DryRun(App()), random.Random(7)
    seeds = [re.sub("[<>]", "", t) for n, t in SEEDS.items() if n[-3:] == name[-3:]]
    seeds += ['[agent]\nname = "p"\n[agent.capabilities]\nfunctions = ["*"]\n'] * ("agent." in name)
    values = [
        "[]",
        "{}",
        "{a: [1]}",
        "[[x]]",
        "[{a: 1}]",
        "1",
        "true",
        "null",
        "''",
        '"\\0"',
        "*",
        '"~x"',
    ]
    keys = [
        "tools",
        "permission",
        "hooks",
        "model",
        "name",
        "mcp-servers",
        "paths",
        "hosts",
        "mode",
    ]
    keys += ["mcp_servers", "features", "deny", "extends", "web_search", "commands", "description"]
    outcomes = set()
    for _ in range(300):
        lines = chance.choice(seeds).split("\n")
        for _ in range(chance.randint(1, 3)):
            at, sign = chance.randrange(len(lines)), " = " if "toml" in name else ": "
            value = chance.choice(values)
            lines[at : at + 1] = chance.choice(
                [
                    [],
                    [lines[at], chance.choice(keys) + sign + value],
                    [lines[at].partition(sign)[0] + sign + value],
                    [slip(lines[at] + " ", chance.randrange(len(lines[at]) + 1), chance)],
                    [lines[at] + chance.choice("\0\x85\ufeff\udcff&!%@|>")],
                ]
            )
            lines = lines or [""]
        content = "\n".join(lines).encode(errors="surrogateescape")
        try:
            dry_run.resolve(dry_run.library.link(parse(content, name)))
            outcomes.add("loaded")
        except ConfigError as error:
            assert f"/x/{name}" in str(error)
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}
