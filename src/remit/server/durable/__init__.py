"""Runs and schedules that outlive their worker, on DBOS."""
