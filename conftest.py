"""Keeps examples, practice repositories and the built-in suites, which hold tests of their own, out of `pytest .`."""

collect_ignore = ["examples", "fixtures", "suites"]
