"""Tool tokens (o200k, as sent) for each built-in profile, against the whole catalogue."""

import asyncio
import os

from benchmarks.common import arguments, private_home, report
from remit import Agent
from remit.core.tokens import count_tokens, spec_tokens
from remit.profiles.places import BUILT_IN_FOLDER
from remit.testing import ScriptedModel
from remit.tools.catalogue import FAMILY_OF, Catalogue

# AgentOS's published estimates for the profiles of the same names, and Remit's budgets.
AGENTOS = {"chat": 800, "code": 3000, "research": 2000, "ops": 2400, "data": 2600, "full": 12000}
BUDGETS = {"chat": 400, "code": 1500, "research": 1000, "ops": 1200, "data": 1500}
BUDGETS |= {"default": 2500, "full": 2500}
PROMPT = "summarize how authentication works in this repo"


async def main() -> None:
    arguments(__doc__).parse_args()
    os.environ.update(HOME=private_home()["HOME"], REMIT_EMBEDDINGS="off")
    whole = sum(spec_tokens(tool.spec) for tool in map(Catalogue().load, FAMILY_OF))
    report(f"The whole catalogue of {len(FAMILY_OF)} tools", whole, AGENTOS["full"])
    report("Mean for a tool", whole / len(FAMILY_OF), target=90)
    for name in sorted(path.stem for path in BUILT_IN_FOLDER.iterdir()):
        model = ScriptedModel(["Done."])
        await Agent(name, model).run(PROMPT)
        [request] = model.requests
        sent = sum(map(spec_tokens, request.tools))
        figure = f"{name}: {len(request.tools)} tools, saves {1 - sent / whole:.0%}"
        if name in AGENTOS:
            figure += f", {AGENTOS[name] / sent:.1f}x fewer than AgentOS"
        report(figure, sent, target=BUDGETS.get(name))
        if name == "explorer":
            first = sent + count_tokens(request.system + PROMPT)
            report("explorer: the whole first request", first, target=900)


if __name__ == "__main__":
    asyncio.run(main())
