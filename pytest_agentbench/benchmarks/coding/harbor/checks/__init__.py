"""The kinds of check that a scoring file can name."""
