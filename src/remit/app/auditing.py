"""Decide whether a session is in the audit record."""

from contextlib import AbstractAsyncContextManager, aclosing, nullcontext

from remit.audit.recorder import Recorder
from remit.core.settings import AuditSettings
from remit.engine.session import Session


def audited(
    session: Session, reference: str, parent_id: str | None
) -> AbstractAsyncContextManager[object]:
    """Close the session inside this, since closing can still report changed files."""
    settings = session.services.settings
    days = settings.audit.keep_days
    if session.grant.policies:
        days = max(days, AuditSettings().keep_days)
    elif not (settings.audit.enabled and settings.keep_sessions):
        return nullcontext()
    recorder = Recorder(session, reference, parent_id or "", days)
    session.recorders.append(recorder.record)
    session.gate.before_run.append(recorder.commit)
    return aclosing(recorder)
