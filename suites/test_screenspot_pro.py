"""ScreenSpot-Pro: find the element that an instruction names on a screenshot."""

from pytest_agentbench import Attempt, benchmark
from pytest_agentbench.benchmarks.grounding import Prediction


@benchmark("screenspot-pro")
def test_screenspot_pro(prediction: Prediction, attempt: Attempt) -> None:
    attempt.score = prediction.score(attempt)
    assert attempt.score > 0, str(prediction)
