"""A grounding agent of your own, which always clicks the middle.

Run it with: pytest --bench osworld-g --bench-demo --bench-agent examples/grounding_agent.py:locate
"""

from pytest_agentbench.benchmarks.grounding import Point, Screen


def locate(screen: Screen) -> Point:
    width, height = screen.size
    return width / 2, height / 2
