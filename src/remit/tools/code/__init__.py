"""Tools for source code."""
