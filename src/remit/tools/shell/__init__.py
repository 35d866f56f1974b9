"""A shell and a Python that last for the session."""
