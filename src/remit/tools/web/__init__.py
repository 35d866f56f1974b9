"""Tools for the web, without a browser."""
