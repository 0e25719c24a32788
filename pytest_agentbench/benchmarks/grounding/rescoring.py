"""Reading the stored replies of a grounding run again, under another profile."""

from pathlib import Path

from pytest_agentbench.benchmarks.grounding.benchmark import PROFILE_FILE
from pytest_agentbench.benchmarks.grounding.geometry import Target
from pytest_agentbench.benchmarks.grounding.importing import IMPORTED
from pytest_agentbench.benchmarks.grounding.scoring import FLAGS, READINGS, Prediction, read_prediction
from pytest_agentbench.benchmarks.grounding.screenshots import ImageFile
from pytest_agentbench.benchmarks.grounding.settings import LIMITS, GroundingSettings
from pytest_agentbench.benchmarks.grounding.tasks import GroundingTask
from pytest_agentbench.core.attempt import Attempt
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.files import from_folder
from pytest_agentbench.core.records import Plan, Result
from pytest_agentbench.core.text import canonical, suggest
from pytest_agentbench.profiles.registry import PROFILES, is_file

READING_SETTINGS = ("agent_profile", "resize_factor", "min_pixels", "max_pixels")


class Rescorer:
    """Scores stored replies under changed settings. It needs no dataset: each result holds its target."""

    def __init__(self, plan: Plan, changes: dict[str, str]) -> None:
        if "agent_profile" not in plan.setup or plan.setup["agent"] not in ("model", IMPORTED):
            raise SetupError(f"The run of {plan.suite} has no grounding replies. Only those can be read again.")
        for name in changes:
            if canonical(name) not in READING_SETTINGS:
                raise SetupError(f"{name!r} does not change how a reply is read. {suggest(name, READING_SETTINGS)}")
        changes = {canonical(name): value for name, value in changes.items()}
        stored = plan.environment.get(PROFILE_FILE, plan.setup["agent_profile"])
        where = _located(changes.get("agent_profile", stored))
        self._profile = PROFILES[where]
        # The limits are the server's, so the new profile's own replace only those that were left at their defaults.
        usual = {name for name in LIMITS if plan.setup[name] == GroundingSettings.model_fields[name].default}
        its_own = self._profile.model_dump(include=usual if "agent_profile" in changes else set())
        given = {name: plan.setup[name] for name in LIMITS} | its_own | changes | {"agent_profile": where}
        self._settings = GroundingSettings.parse(given, "Bad parameter")
        # The prompt stays the first profile's, so this is neither a run of that profile nor of the new one.
        asked = {} if plan.setup["agent"] == IMPORTED else {"asked_with_profile": plan.setup["agent_profile"]}
        setup = asked | {name: value for name, value in plan.setup.items() if not name.startswith("profile_")}
        setup |= self._settings.model_dump(include=set(READING_SETTINGS)) | PROFILES.facts(where, self._profile)
        shown = list(dict.fromkeys([*plan.shown, *asked]))
        self.plan = plan.model_copy(update={"setup": setup, "shown": shown, "readings": READINGS, "flags": FLAGS})
        others = {name: value for name, value in plan.environment.items() if name != PROFILE_FILE}
        self.plan.environment = others | ({PROFILE_FILE: where} if is_file(where) else {})

    def rescore(self, old: Result, attempt: Attempt) -> None:
        details = old.details
        task = GroundingTask(
            id=old.task,
            categories=tuple(details["categories"]),
            instruction=details["instruction"],
            screenshot=ImageFile(Path(details["image"]), tuple(details["image_size"])),
            target=Target(details["target"]["kind"], tuple(details["target"]["coordinates"])),
        )
        attempt.details, attempt.seconds = dict(details), old.seconds or 0
        if details["reply"] is None:  # it was imported in pixels, or the turn ended without one
            Prediction(task, [(x, y) for x, y in details["points"]]).conclude(attempt)
        else:
            read_prediction(task, details["reply"], self._profile, self._settings.resize).conclude(attempt)


def _located(given: str) -> str:
    checked = GroundingSettings.parse({"agent_profile": given}, "Bad parameter").agent_profile
    return str(from_folder(Path.cwd(), checked)) if is_file(checked) else checked
