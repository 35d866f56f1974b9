"""Keep secret values from the agent: it gets placeholders, and the user's files keep the values."""
