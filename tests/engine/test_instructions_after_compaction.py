from remit import Agent
from remit.testing import ScriptedModel, call
from tests.support import write


async def test_a_deeper_folders_instructions_come_again_after_a_summary(workspace):
    write(workspace / "lib/AGENTS.md", "Use tabs here.")
    write(workspace / "lib/a.py", "pass")
    read = call("file_read", path="lib/a.py")
    model = ScriptedModel([read, read, "Read.", "A summary.", read, "Read."])
    async with Agent("explorer", model).conversation() as session:
        await session.send("Read it twice.")
        await session.loop.summarise(40)
        await session.send("Again.")
    results = [*model.requests[2].results, model.requests[-1].results[-1]]
    assert ["Use tabs here." in each.text for each in results] == [True, False, True]
