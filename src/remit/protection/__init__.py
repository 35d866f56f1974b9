"""Take back what commands leave in files that git, an editor, a shell or an agent would run."""
