"""What the terminal and an editor share: words for calls and approvals, and attached files."""
