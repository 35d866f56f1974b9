"""Where a session may connect: the egress check, and the ways that connections reach it."""
