"""The manual: its examples run, and its reference agrees with the code."""
