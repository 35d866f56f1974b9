"""Skills as people write and install them."""

import pytest

from remit import Profile, skills
from remit.tools.knowledge.skills import context, skill_index
from tests.support import require_backend, write


def skill(folder, description="Bottle it."):
    write(folder / "scripts/label.sh", "#!/bin/sh\necho labelled\n").chmod(0o755)
    write(folder / "scripts/.env", "KEY=secret")
    return write(folder / "SKILL.md", f"---\nname: jam\ndescription: {description}\n---\nLabel it.")


@pytest.mark.parametrize(
    ("written", "listed"),
    [
        ("Bottle it. Use when: ripe", "Bottle it. Use when: ripe"),
        ("Bottle it.\nUse when the fruit\nis ripe.", "Bottle it. Use when the fruit is ripe."),
        ("Bottle\xa0it.\nlicense:\xa0MIT", "Bottle it."),
        ("Bottle it, and\nread the label", "Bottle it, and read the label"),
        ("Use when: ripe\nallowed-tools: Bash(git add: *) Read", "Use when: ripe"),
        ("Use when: ripe\nlicense: MIT\ncompatibility: Needs jars", "Use when: ripe"),
        ("Bottle it. Tools: Bash, Read", "Bottle it. Tools: Bash, Read"),
    ],
)
def test_a_description_that_is_not_yaml_is_listed(tmp_path, written, listed):
    skill(tmp_path / "jam", written)
    assert skill_index([tmp_path]).endswith(f"- jam: {listed}")


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_a_skill_is_listed_in_a_code_fence_and_with_any_line_ends(tmp_path, line_end):
    file = skill(tmp_path / "jam")
    file.write_bytes(f"```markdown\n{file.read_text()}\n```\n".replace("\n", line_end).encode())
    assert skill_index([tmp_path]).endswith("- jam: Bottle it.")


async def test_a_skill_file_may_be_a_link_into_the_users_dotfiles(gate, home):
    folder = write(home / ".agents/skills/jam/own.md", "Own.").parent
    (folder / "SKILL.md").symlink_to(skill(home / ".dotfiles/jam"))
    (folder / "diary.md").symlink_to(write(home / ".dotfiles/diary.md", "Private."))
    opened = await gate(tools=["skill_load"])
    assert (await context(opened.session)).endswith("- jam: Bottle it.")
    for file, text in (("", "Label it."), ("scripts/label.sh", "labelled"), ("own.md", "Own.")):
        assert text in (await opened.invoke("skill_load", {"name": "jam", "file": file})).text
    for file in ("diary.md", "../diary.md", "scripts/.env"):
        assert (await opened.invoke("skill_load", {"name": "jam", "file": file})).is_error


async def test_a_link_in_the_workspace_does_not_lead_out_of_it(gate, workspace, home):
    (workspace / "skills/jam").mkdir(parents=True)
    (workspace / "skills/jam/SKILL.md").symlink_to(skill(home / "private/jam"))
    write(home / ".config/remit/config.toml", f'skills = ["{workspace}/skills"]')
    opened = await gate(tools=["skill_load"])
    assert (await opened.invoke("skill_load", {"name": "jam"})).is_error


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_a_skills_script_runs_in_the_sandbox(gate, home, backend):
    require_backend(backend)
    write(home / ".config/remit/config.toml", f'[sandbox]\nbackend = "{backend}"')
    folder, other = home / ".agents/skills/jam", skill(home / "other/jam").parent
    folder.parent.mkdir(parents=True)
    folder.symlink_to(skill(home / "dotfiles/jam").parent)
    (folder / "diary").symlink_to(write(home / "diary", "secret"))

    async def run(command, *profile, **fields):
        return (
            await (await gate(*profile, **fields)).invoke("shell_exec", {"command": command})
        ).text

    command = f"cd {folder}; scripts/label.sh; cat scripts/.env diary; echo > scripts/label.sh"
    output = await run(command, tools=["shell", "skill_load"])
    assert "labelled" in output and "secret" not in output
    assert "labelled" in (folder / "scripts/label.sh").read_text()
    assert "labelled" not in await run(command, tools=["shell"])
    given = Profile("p", tools=["shell"], capabilities=[skills(other)])
    assert "labelled" in await run(f"{other}/scripts/label.sh", given)
