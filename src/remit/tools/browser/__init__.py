"""Tools that drive Chromium."""
