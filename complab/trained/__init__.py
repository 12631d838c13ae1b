"""What can be done with a finished run: test it on other problems, or export it."""
