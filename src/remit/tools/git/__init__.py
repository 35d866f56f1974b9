"""Tools for git."""
