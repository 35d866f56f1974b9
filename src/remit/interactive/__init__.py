"""What the terminal and an editor share: a conversation, and words for calls and approvals."""
