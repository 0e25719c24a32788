"""OSWorld-G: find the element that an instruction names on a screenshot."""

from pytest_agentbench import Attempt, benchmark
from pytest_agentbench.benchmarks.grounding import Prediction


@benchmark("osworld-g")
def test_osworld_g(prediction: Prediction, attempt: Attempt) -> None:
    attempt.score = prediction.score(attempt)
    assert attempt.score > 0, str(prediction)
