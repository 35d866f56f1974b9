"""The page at `/`: its files, and the Markdown that it shows."""
