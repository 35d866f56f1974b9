"""Find what a run changed in the workspace."""
