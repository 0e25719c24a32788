"""Speed beside the floor. `python -m tests.speed` measures every target."""
