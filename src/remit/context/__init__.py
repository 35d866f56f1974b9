"""What tools, hooks and adapters see of a session and of a call."""
