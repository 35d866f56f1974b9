import shlex

from tests.enforcement.fronts import Attempt, Reply, remit


async def attempt(workspace, profile, calls):
    commands = [shlex.split(given["command"]) for _, given in calls]
    done = [remit(workspace, "exec", "-p", profile, "--", *command) for command in commands]
    return Attempt([], [Reply(each.stdout + each.stderr, each.returncode != 0) for each in done])
