"""Parse a command line, and judge it by a grant's `commands`."""
