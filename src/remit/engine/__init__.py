"""The session, its runs, the gate and the loop."""
