"""Keeps practice repositories and examples, which hold tests of their own, out of `pytest .`."""

collect_ignore = ["examples", "fixtures"]
