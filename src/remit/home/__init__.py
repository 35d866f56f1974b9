"""The private home folder of commands: the user's settings, without the user's credentials."""
