"""The repository that a workspace lies in."""
