"""The proxy between a launched agent and its model provider."""
