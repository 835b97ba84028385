"""Sources, poll functions and observers that tests share. Workers import them by name."""
