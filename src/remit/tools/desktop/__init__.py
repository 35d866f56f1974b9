"""Tools for the screen and for images."""
