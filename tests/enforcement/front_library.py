from remit import Agent, ConfigError
from tests.enforcement.fronts import Rejected, scripted, seen_by


async def attempt(workspace, profile, calls):
    model = scripted(calls)
    try:
        await Agent(profile, model, workspace=workspace, store=True).run("Go.")
    except ConfigError as error:
        raise Rejected(str(error)) from None
    return seen_by(model)
