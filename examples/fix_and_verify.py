"""One subagent fixes a bug, and another tests the fix in a throwaway copy, for up to three rounds.

Run it in a repository:  python examples/fix_and_verify.py "parse_date fails on leap days"
"""

import sys
from dataclasses import dataclass

from remit import RemitError, subagent


@dataclass
class Verdict:
    passed: bool
    reason: str


def delegate(name, task, **options):
    try:
        result = subagent(name, task, **options).result()
    except RemitError as error:
        sys.exit(str(error))
    return result if result.status == "done" else sys.exit(result.error)


bug, objection = " ".join(sys.argv[1:]), ""
for _ in range(3):
    delegate("fixer", f"Fix this: {bug}\n{objection}", profile="code")
    task = f"Read `git diff HEAD`, run the tests, and judge whether this is fixed: {bug}"
    verdict = delegate("checker", task, role="verify", output=Verdict).output
    if verdict.passed:
        break
    objection = f"Your last attempt was turned down: {verdict.reason}"
print(verdict.reason)
sys.exit(not verdict.passed)
