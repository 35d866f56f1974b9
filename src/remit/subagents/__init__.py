"""Subagents: choosing a child's grant, running it here or in a process, and waiting for it."""
