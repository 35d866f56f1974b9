"""Tools that look at this machine."""
