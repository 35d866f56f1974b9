"""Review a branch in CI: print the findings, and fail the job if one is serious.

Run it:  python examples/ci_review.py main
"""

import sys
from dataclasses import dataclass

from remit import Agent, Profile, RemitError


@dataclass
class Finding:
    path: str
    line: int
    problem: str
    serious: bool


@dataclass
class Review:
    findings: list[Finding]


# The branch is a stranger's code, so the reviewer can neither change nor send anything.
reviewer = Profile(
    "ci-reviewer",
    system_prompt="Report bugs that the change brings in. Leave style alone.",
    extends="builtin:verifier",
    tools=["git_diff", "git_log"],
    max_tokens=2_000_000,
)

try:
    task = f"Review the change {sys.argv[1]}...HEAD."
    review = Agent(reviewer, store=False).run_sync(task, output=Review).output
except RemitError as error:
    sys.exit(str(error))
for finding in review.findings:
    # One line each, so that a finding cannot pass for a command to the CI system.
    print("-", " ".join(f"{finding.path}:{finding.line}: {finding.problem}".split()))
sys.exit(any(finding.serious for finding in review.findings))
