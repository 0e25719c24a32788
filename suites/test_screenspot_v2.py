"""ScreenSpot-v2: find the element that an instruction names on a screenshot."""

from pytest_agentbench import Attempt, benchmark
from pytest_agentbench.benchmarks.grounding import Prediction


@benchmark("screenspot-v2")
def test_screenspot_v2(prediction: Prediction, attempt: Attempt) -> None:
    attempt.score = prediction.score(attempt)
    assert attempt.score > 0, str(prediction)
