"""Seeded runs under faults. `python -m tests.campaign` runs 200; the test suite runs a few."""
