import subprocess

from remit import Agent, Profile
from remit.cli.display import receipt_warnings
from remit.testing import ScriptedModel, call

SPAWN = call("agent_spawn", agent_id="kid", prompt="Edit.", isolated=True)
PROFILE = Profile("p", tools=["subagent", "save", "patch"])


async def leave_patch(temp, command, *parents_steps):
    def work(request):
        [copy] = temp.glob("*/copy/*")
        subprocess.run(command, shell=True, cwd=copy, check=True)
        return "Done."

    model = ScriptedModel([[SPAWN, call("agent_wait")], work, *parents_steps, "Done."])
    receipt = (await Agent(PROFILE, model).run("Go.")).receipt
    return receipt, model.requests[-1].results[-1].text


async def test_the_user_applies_a_patch_later_once_and_can_undo_it(repository, temp, cli):
    command = "echo new > new; ln -s new link; rm calc.py; git init -q inner; echo 1 > inner/a"
    receipt, _ = await leave_patch(temp, command)
    [patch] = receipt.patches
    assert receipt_warnings(receipt)[0].endswith(f"remit apply {patch}")
    assert "calc.py, inner/a, link, new" in cli("apply").stdout
    assert cli("apply", patch).returncode == 0
    assert (repository / "link").read_text() + (repository / "inner/a").read_text() == "new\n1\n"
    assert cli("undo").returncode == 0
    assert {path.name for path in repository.iterdir()} == {".git", ".gitignore", "calc.py"}
    assert "already been applied" in cli("apply", patch).stderr


async def test_a_parent_applies_a_patch_only_once(repository, temp):
    applying = call("agent_wait", agent_id="kid", apply=True)
    receipt, said = await leave_patch(temp, "echo '# end' >> calc.py", applying, applying)
    assert "already been applied" in said
    assert (repository / "calc.py").read_text().count("# end") == 1
    assert receipt.patches == []


async def test_a_patch_that_does_not_fit_changes_nothing_and_stays(repository, temp, cli):
    receipt, _ = await leave_patch(temp, "echo new > a; echo '# end' >> calc.py")
    (repository / "calc.py").write_text("mine\n")
    done = cli("apply", *receipt.patches)
    assert done.returncode == 1
    assert "calc.py: patch does not apply" in done.stderr
    assert not (repository / "a").exists()
    assert "+# end" in cli("apply", "--show", *receipt.patches).stdout


async def test_a_patch_cannot_plant_configuration(repository, temp, cli):
    receipt, _ = await leave_patch(temp, "echo '{}' > .mcp.json")
    assert "protected files" in cli("apply", *receipt.patches).stderr
    assert not (repository / ".mcp.json").exists()


async def test_gits_errors_reach_the_parent(repository, temp):
    _, said = await leave_patch(temp, "echo 1 > a; mkdir .GIT; echo 2 > .GIT/b")
    assert "Its patch may lack files" in said
    assert ".GIT/b" in said
    assert "+1" in said
