"""What is allowed. Only this package builds or changes a `Grant`."""
