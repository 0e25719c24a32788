"""Creating a pod and waiting until it runs, despite quotas, full nodes and slow registries."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_agentbench.core.clock import Wait, now
from pytest_agentbench.core.errors import FatalError, InfraError
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backends.kubernetes import manifests
from pytest_agentbench.runtime.containers.backends.kubernetes.kubectl import ApiRefusal, Kubectl
from pytest_agentbench.runtime.containers.backends.kubernetes.manifests import Object
from pytest_agentbench.runtime.containers.backends.kubernetes.pod import why_ended
from pytest_agentbench.runtime.containers.images import ABSENT, REFUSED

GRACE_SECONDS = 60.0  # for an autoscaler to speak up, or a registry to come back
PULL_SECONDS = 3600.0
CROWDED_SECONDS = 600.0  # after a pod has waited for room, no pod is started early for this long
_SCALING_UP = {"TriggeredScaleUp", "Nominated"}  # the events of Cluster Autoscaler and Karpenter
_SIZE_ADVICE = "Lower the suite's parameters for CPUs and memory, or check the keys under sandbox that choose nodes."
_EVENTS_ADVICE = "Check the namespace's events."
_PULL_ADVICE = "Check the image's name, that the nodes reach its registry, and sandbox.pull_secrets."
UNBOUNDED = 1_000_000
_EXCEEDED = re.compile(r"exceeded quota: .*?requested: (\S+), used: \S+, limited: (\S+?)\.?(?: |$)")
_UNITS = {"m": 1e-3, "": 1} | {unit: 1000**power for power, unit in enumerate("kMGTP", 1)}
_UNITS |= {f"{unit}i": 1024**power for power, unit in enumerate("KMGTP", 1)}


@dataclass(frozen=True)
class _Trouble:
    """A reason why a pod is not running yet."""

    cause: str
    seconds: float  # how long to wait for it to pass
    advice: str = ""
    is_for_room: bool = False


@dataclass
class PodStarter:
    kubectl: Kubectl
    _has_run_any: bool = False
    _crowded_until: float = 0
    _shapes: set[str] = field(default_factory=set)  # the images and sizes of pods that have already run

    def start(self, wanted: Object, *, is_holding: bool = False) -> Object:
        """Create the pod, and return it once it runs.

        `is_holding` says that the task already has other pods. It then waits less, as two such tasks could deadlock.
        """
        patience, name = self.kubectl.retrier.patience, wanted["metadata"]["name"]
        main = wanted["spec"]["containers"][0]
        purpose = one_line(wanted["metadata"]["annotations"].get(ownership.PURPOSE, "the witness"), 80) or "a test's"
        shape = repr([main["image"], main["resources"]])
        grace = patience if shape in self._shapes else min(patience, GRACE_SECONDS)
        found: Object = {}
        pause, since, advice = 0.2, now(), None
        with Wait(f"pod {name}, for {purpose}", self.kubectl.retrier.say, quiet=5) as wait:
            while True:
                try:
                    found = self.kubectl.get("pod", name) if found else self.kubectl.create(wanted)
                    trouble = self._trouble(name, found, grace)
                except ApiRefusal as refusal:
                    trouble = _refusal(refusal, patience)
                if not trouble:
                    break
                since, advice = since if trouble.advice == advice else now(), trouble.advice
                if now() - since >= trouble.seconds:
                    if is_holding or not (trouble.is_for_room and self._others_run()):
                        raise self._failure(trouble, wait.seconds, is_holding)
                    since = now()
                if trouble.is_for_room:
                    self._crowded_until = now() + CROWDED_SECONDS
                wait.part = "boot" if found.get("spec", {}).get("nodeName") else "waiting"
                wait.sleep(pause := min(pause * 1.2, 5), trouble.cause)
        self._shapes.add(shape)
        self._has_run_any |= "initContainers" in wanted["spec"]
        return found

    def room_for(self, resources: Object) -> int:
        """How many more such pods fit.

        We may not list nodes, so they count as free until a pod of ours stays unscheduled.
        """
        if now() < self._crowded_until:
            return 0
        unplaced = f"--selector={manifests.GROUP}={manifests.group()}", "--field-selector=spec.nodeName="
        conditions = (
            one for pod in self.kubectl.list("pods", *unplaced) for one in pod["status"].get("conditions", ())
        )
        if any(one.get("reason") == "Unschedulable" for one in conditions):
            return 0
        return _room_in_quotas(self.kubectl.list("resourcequotas"), resources)

    def _trouble(self, name: str, found: Object, grace: float) -> _Trouble | None:
        if gone := why_ended(name, found):
            if gone.confirmed:
                raise gone
            return _Trouble(f"it could not start. {gone}", 0, "Check the image's platform, and sandbox.tools_image.")
        if found["status"]["phase"] == "Running" and found["status"].get("podIP"):
            return None
        starting = _Trouble("it is starting, or its image is being pulled", PULL_SECONDS, _EVENTS_ADVICE)
        return _image_trouble(found["status"], grace) or self._placing_trouble(name, found, grace) or starting

    def _placing_trouble(self, name: str, found: Object, grace: float) -> _Trouble | None:
        for condition in found["status"].get("conditions", ()):
            if condition.get("reason") == "Unschedulable":
                said = condition.get("message", "")
                cause = one_line(said.partition(" preemption: ")[0].partition(" no new claims")[0], 500)
                size = manifests.described(found["spec"]["containers"][0]["resources"])
                # The scheduler has this to say of a node that would not do even if it were empty.
                fits = re.findall(r"\d+ (?!Preemption is not helpful)[A-Z]", said.partition(" preemption: ")[2])
                if fits or "not eligible" in said or _SCALING_UP & self.events(name).keys():
                    return _Trouble(cause, self.kubectl.retrier.patience, "Make room in the cluster.", is_for_room=True)
                return _Trouble(f"no node can hold {size}, and no autoscaler offers one. {cause}", grace, _SIZE_ADVICE)
        return None

    def events(self, pod: str) -> dict[str, str]:
        """What the cluster has said of a pod, by reason."""
        found = self.kubectl.list("events", f"--field-selector=involvedObject.name={pod}")
        return {event.get("reason", ""): event.get("message", "") for event in found}

    def _others_run(self) -> bool:
        """Whether a pod that this host and scope started is running, and will free its room. Kept pods do not count."""
        chosen = f"--selector={manifests.GROUP}={manifests.group()}", "--field-selector=status.phase=Running"
        notes = (pod["metadata"].get("annotations", {}) for pod in self.kubectl.list("pods", *chosen))
        return any(one.get(ownership.OWNER) and not one.get(ownership.KEEP) for one in notes)

    def _failure(self, trouble: _Trouble, waited: float, is_holding: bool) -> InfraError:
        """The error for a pod that did not start. If no pod has run yet, it stops the whole run."""
        message = f"The cluster did not start a pod in {waited:.0f} s: {trouble.cause.rstrip('.')}. {trouble.advice}"
        if trouble.is_for_room and is_holding:
            return InfraError(message, confirmed=True)
        return (
            InfraError(message, rerun=False) if self._has_run_any and not trouble.is_for_room else FatalError(message)
        )


def _image_trouble(status: Object, grace: float) -> _Trouble | None:
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = container["state"].get("waiting", {})
        if said := waiting.get("message"):
            is_final = ABSENT.search(said) or REFUSED.search(said) or waiting["reason"] == "InvalidImageName"
            # Each layer has put its own words in front.
            root = one_line(": ".join(re.sub(r' ?("[^"]*"|\[[^]]*\])', "", said).split(": ")[-2:]))
            cause = f"{waiting['reason']} for {container['image'].partition('@')[0]}: {root}"
            return _Trouble(cause, 0 if is_final else grace, _PULL_ADVICE)
    return None


def _refusal(refusal: ApiRefusal, patience: float) -> _Trouble:
    cause = str(refusal).rpartition("is forbidden: ")[2]
    if refusal.reason == "Conflict":  # many pods are being counted against one quota
        return _Trouble(cause, patience)
    if (fits := _fits_whole_quota(cause)) is None:
        return _Trouble(cause, 0, "Check the settings under sandbox, and the namespace's rules.")
    if not fits:
        return _Trouble(cause, 0, "One pod is more than the whole quota. Raise that, or ask for less.")
    return _Trouble(cause, patience, "Raise the quota.", is_for_room=True)


def _fits_whole_quota(refusal: str) -> bool | None:
    """Whether the pod is within the whole quota that refused it. None if no quota did."""
    if not (found := _EXCEEDED.search(refusal)):
        return None
    wanted, limits = (dict(pair.split("=") for pair in text.split(",")) for text in found.groups())
    return all(_amount(wanted[name]) <= _amount(limits[name]) for name in wanted)


def _room_in_quotas(quotas: Sequence[Object], resources: Object) -> int:
    """How many more pods with these resources the quotas allow."""
    needs = {f"{kind}.{name}": amount for kind, amounts in resources.items() for name, amount in amounts.items()}
    needs |= {**resources["requests"], "pods": "1", "count/pods": "1"}
    counts = (
        (_amount(most) - _amount(status.get("used", {}).get(name, "0"))) // _amount(needs[name])
        for status in (quota.get("status", {}) for quota in quotas)
        for name, most in status.get("hard", {}).items()
        if name in needs
    )
    return max(int(min(counts, default=UNBOUNDED)), 0)


def _amount(quantity: str) -> float:
    number = quantity.rstrip("mkKMGTPi")
    return float(number) * _UNITS[quantity[len(number) :]]
