"""Finding out which coordinate space an endpoint answers in, from a few practice screenshots."""

from concurrent.futures import ThreadPoolExecutor

from pytest_agentbench.benchmarks.grounding.agents import ModelAgent
from pytest_agentbench.benchmarks.grounding.osworld_format import PRACTICE, read_dataset
from pytest_agentbench.benchmarks.grounding.replies import read_points
from pytest_agentbench.benchmarks.grounding.tasks import GroundingTask
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.profiles.registry import profiles_in
from pytest_agentbench.profiles.schema import GUESSES, SPACES, Point, Resize, Space

PROBES = 6


def probe_space(agent: ModelAgent, resize: Resize) -> str:
    """Name the space of the agent's answers. Raises `SetupError` if its profile does not fit that."""
    profile, practice = agent.profile, read_dataset(PRACTICE, "refined").tasks
    tasks = sorted(practice, key=lambda task: _confusions(task, resize))[:PROBES]
    with ThreadPoolExecutor(PROBES) as pool:
        replies = list(pool.map(agent.ask, tasks))
    answers = [read_points(reply, profile)[:1] for reply in replies]
    spaces = (profile.space, *GUESSES)  # the first wins a tie
    hits = {s: sum(_hits(task, points, s, resize) for task, points in zip(tasks, answers, strict=True)) for s in spaces}
    best = max(spaces, key=hits.__getitem__)
    if hits[best] < PROBES / 2:
        raise SetupError(
            f"no coordinate space fits: of {PROBES} replies, {sum(map(bool, answers))} had a point and at most "
            f"{hits[best]} hit. The first was {one_line(repr(replies[0].text), 80)}. "
            "Try another agent_profile, or a prompt_file."
        )
    fitting = profiles_in(best) or [agent.bench.settings.agent_profile]  # a space that only this profile has
    found = f"{best.description} ({hits[best]} of {PROBES} hit); profiles that fit: {', '.join(fitting)}"
    if best is not profile.space:
        limit = f" --bench-param max_pixels={best.max_pixels}" if best.max_pixels else ""
        raise SetupError(f"{found}. Give --bench-param agent_profile={fitting[0]}{limit}.")
    return found


def _hits(task: GroundingTask, points: list[Point], space: Space, resize: Resize) -> bool:
    return any(map(task.target.contains, space.to_pixels(points, task.screenshot.size, resize)))


def _confusions(task: GroundingTask, resize: Resize) -> int:
    """Rate how badly a task tells spaces apart, as the pairs in which a right answer in one space hits in the other.

    Near the origin, or for a refusal, every pair does.
    """
    (x, y), size = task.target.inner_point(), task.screenshot.size
    extents = [space.extent(size, resize) for space in SPACES]
    answers = [(x / size[0] * across, y / size[1] * down) for across, down in extents]
    return sum(_hits(task, [answer], space, resize) for answer in answers for space in SPACES)
