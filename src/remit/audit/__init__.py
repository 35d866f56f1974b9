"""Fold a session's events into the audit record."""
