"""The copies that confined programs get in place of secret files."""
