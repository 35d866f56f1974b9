"""Note how the protected files and the repositories stand before a session first changes them."""

import asyncio
import os
from contextlib import suppress

from remit.context.session import SessionView
from remit.core.errors import Refusal
from remit.policy.grant import Grant
from remit.protection import history
from remit.protection.judge import Judge
from remit.protection.leads import follow_home
from remit.protection.records import Records
from remit.protection.review import Review
from remit.protection.scan import Owner, Scanner
from remit.sandbox import toolchains
from remit.sandbox.git.folders import commit_folders, enclosing_top
from remit.sandbox.paths import inside_any, outermost

# Each costs a run of git. In further ones, a checkout that changes a protected file asks.
MAX_REPOSITORIES = 32


async def start_review(session: SessionView) -> Review:
    grant, folders = session.grant, session.services.settings.folders
    roots = _roots(grant)
    skipped = [os.path.realpath(folder) for folder in (folders.data, folders.cache)]
    if inside_any(os.path.realpath(os.path.expanduser("~")), roots):
        # The user's other programs write there all the time, and commands cannot.
        with suppress(Refusal):
            skipped += getattr(session.sandbox, "read_only_paths", list)()
    records = Records(folders.data, grant.workspace)
    git = toolchains.host_program("git", grant.workspace) or ""
    scanner = Scanner(grant, roots, skipped, folders.listings)
    judge = Judge(grant, scanner, records, git)
    review = Review(scanner, judge, records)

    def read() -> None:
        follow_home(scanner, git, Owner(grant.workspace, 0))
        review.accept_all(lambda: True)
        noted = None
        with suppress(OSError):
            # The commits of a parent, a child or a sibling are not older than the session.
            noted = records.tips(session.root_run[0])
            if not grant.depth:
                session.cleanup.callback(noted.unlink, missing_ok=True)
            judge.tips = noted.read_text().split()
            return
        tops = {os.path.dirname(path) for path in scanner.git_entries}
        nearest = [scanner.top, *sorted(tops - {scanner.top}, key=len)][:MAX_REPOSITORIES]
        for top in nearest if git else ():
            if os.path.lexists(f"{top}/.git"):
                judge.tips += history.tips(git, top)
        if noted:
            with suppress(OSError), noted.open("x") as file:
                file.write("\n".join(judge.tips))

    await asyncio.to_thread(read)
    return review


def _roots(grant: Grant) -> list[str]:
    """Return the folders that commands may write to, or a little more."""
    roots = [grant.workspace]
    if not grant.paths_limited:
        roots += commit_folders(grant.workspace, enclosing_top(grant.workspace) or grant.workspace)
    for pattern in {pattern for listed in grant.write for pattern in listed.patterns}:
        start = os.path.dirname(pattern.partition("*")[0]) if "*" in pattern else pattern
        # All of the machine is too much to search, and the user's own settings are at home.
        start = os.path.realpath(os.path.expanduser("~")) if start == "/" else start
        if start.startswith("/") and os.path.isdir(start):
            roots.append(start)
    return outermost(roots)
