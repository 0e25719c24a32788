"""The Kubernetes back end, which uses kubectl and the user's kubeconfig."""

import atexit
import contextlib
import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, cast

from pytest_agentbench.core.clock import now, sleep
from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backend import Backend, Spec
from pytest_agentbench.runtime.containers.backends import docker
from pytest_agentbench.runtime.containers.backends.kubernetes import manifests, scripts
from pytest_agentbench.runtime.containers.backends.kubernetes.isolation import Networks, witness_policy
from pytest_agentbench.runtime.containers.backends.kubernetes.kubectl import Kubectl
from pytest_agentbench.runtime.containers.backends.kubernetes.manifests import Object, owned_by
from pytest_agentbench.runtime.containers.backends.kubernetes.pod import Pod, why_ended
from pytest_agentbench.runtime.containers.backends.kubernetes.starting import PodStarter
from pytest_agentbench.runtime.containers.backends.kubernetes.store import ClusterImageStore
from pytest_agentbench.runtime.containers.images import Build, ImageInfo
from pytest_agentbench.runtime.containers.sandbox import Sandbox

T = TypeVar("T")

RIGHTS = {
    "pods": ("get", "list", "create", "patch", "delete"),
    "pods/exec": ("get", "create"),
    "pods/log": ("get",),
    "persistentvolumeclaims": ("list", "create", "delete"),
    "events": ("list",),
    "resourcequotas": ("list",),
    "jobs": ("list", "create", "patch", "delete"),
    "networkpolicies": ("list", "create", "patch"),
}
_KINDS: dict[ownership.Kind, str] = {"pod": "pods", "volume": "persistentvolumeclaims", "lease": "jobs"}
RENEWAL_SECONDS = 30
# Its input ends when this process does. After a kill, a renewal that was under way may yet bring the Job back.
_REAPER = """delete() { for _ in 1 2 3 4 5 6 7 8 9 10 11 12; do "$@" && break; sleep 10; done; }
read -r closed; delete "$@"; [ "$closed" ] || { sleep 15; delete "$@"; }"""
_CLOSING_SECONDS = 10


class Cluster(Backend):
    """A Kubernetes cluster. Its first use raises `SetupError` if it does not answer, or denies what a run needs."""

    title = "Kubernetes"
    _lease: "JobLease | None" = None
    _lock = threading.Lock()

    def check(self) -> str:
        return self._description

    def diagnoses(self, largest: Spec) -> dict[str, Callable[[], str]]:
        return {"pod": lambda: self._try_a_pod(largest)}

    @cached_property
    def image_store(self) -> ClusterImageStore:
        return ClusterImageStore(self._docker, self.options.registry, manifests.architecture(self.options))

    def room_for(self, spec: Spec) -> int:
        return self._starter.room_for(manifests.resources(spec, self.options))

    def patiently(self, work: Callable[[], T]) -> T:
        return self._kubectl.retrier.patiently(work)

    def find_image(self, image: str) -> ImageInfo | None:
        return self.image_store.find(image)

    def pull_image(self, image: str) -> None:
        self.image_store.fetch(image)

    def build_image(self, build: Build) -> None:
        self.image_store.build(build)

    @contextlib.contextmanager
    def start(self, spec: Spec, prepare: Callable[[Sandbox], None] = lambda sandbox: None) -> Iterator[Pod]:
        self.check()
        name, image, lease = ownership.new_name(), self._reference(spec.image), self._started_lease()
        self._witness()  # first, or pods that need it could use up a quota
        labels = ownership.labels(lease.name, name, keep=spec.keep, purpose=spec.purpose)
        about = manifests.metadata(name, {} if spec.keep else lease.renew(), labels)
        wanted = manifests.pod(about, spec, image, self._reference(self.options.tools_image), self.options)
        manifests.add_claims(wanted, [mount for mount in spec.mounts if mount.volume in self._claims], lease.name)
        with contextlib.ExitStack() as stack:
            removal = stack.enter_context(contextlib.ExitStack())
            removal.callback(self._discard, "pod", name)
            is_holding = self._networks.has_members(spec.network)
            found = self._starter.start(wanted, is_holding=is_holding)
            pod = stack.enter_context(
                contextlib.closing(Pod(self._kubectl, found, spec, self.image(spec.image).config))
            )
            stack.callback(self._networks.forget, pod)
            self._networks.change(pod, None, spec.network, spec.aliases)
            prepare(pod)
            self._networks.apply(pod)
            pod.launch()
            if spec.keep:
                removal.pop_all()
                stack.callback(
                    self.say, f"Kept the pod {name}. `agentbench cleanup --kept --sandbox kubernetes` removes it."
                )
            yield pod

    @contextlib.contextmanager
    def network(self, *, internal: bool = False) -> Iterator[str]:
        name = ownership.new_name()
        if not internal:
            self._networks.with_internet.add(name)
        try:
            yield name
        finally:
            self._networks.with_internet.discard(name)

    @contextlib.contextmanager
    def volume(self) -> Iterator[str]:
        """Make a volume for one pod. It needs no claim, since it is just a folder in that pod."""
        yield ownership.new_name()

    @contextlib.contextmanager
    def shared_volume(self) -> Iterator[str]:
        name, lease = ownership.new_name(), self._started_lease()
        labels = ownership.labels(lease.name, name, keep=False, purpose="")
        self._kubectl.create(manifests.claim(manifests.metadata(name, lease.renew(), labels)))
        self._claims.add(name)
        try:
            yield name
        finally:
            self._claims.discard(name)
            self._discard("volume", name)

    def join(self, sandbox: Sandbox, network: str, aliases: Sequence[str]) -> None:
        self._networks.change(cast(Pod, sandbox), None, network, aliases)

    def move(self, sandbox: Sandbox, old: str | None, new: str | None) -> None:
        self._networks.change(cast(Pod, sandbox), old, new)

    def leftovers(self) -> list[ownership.Owned]:
        """List what runs have left in the cluster. The witness pod and policies go with their owners instead."""
        self.check()
        found = self._kubectl.list(",".join(_KINDS.values()), f"--selector={manifests.GROUP}")
        return [
            ownership.Owned(kind, about["name"], about["annotations"])
            for kind, plural in _KINDS.items()
            for about in (item["metadata"] for item in found if f"{item['kind'].lower()}s" == plural)
            if ownership.OWNER in about.get("annotations", ()) and not about.get("deletionTimestamp")
        ]

    def remove(self, kind: ownership.Kind, name: str) -> None:
        words = "delete", _KINDS[kind], name, "--ignore-not-found", "--wait=false"
        self._kubectl.retrier.for_clean_up().patiently(lambda: self._kubectl.once(*words))

    def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            lease.close()
        self._docker.close()

    @cached_property
    def _kubectl(self) -> Kubectl:
        return Kubectl(self.options, self.say, self.patience)

    @cached_property
    def _docker(self) -> docker.Engine:
        return docker.Engine(sudo=self.sudo, say=self.say, patience=self.patience)

    @cached_property
    def _starter(self) -> PodStarter:
        return PodStarter(self._kubectl)

    @cached_property
    def _networks(self) -> Networks:
        return Networks(self._kubectl, self._witness)

    @cached_property
    def _claims(self) -> set[str]:
        return set()

    @cached_property
    def _description(self) -> str:
        kubectl, where = self._kubectl, self._kubectl.where
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
        question = {**review, "spec": {"namespace": kubectl.namespace}}
        try:
            version = json.loads(kubectl.once("get", "--raw=/version"))["gitVersion"]
            path = "--raw=/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
            answer = json.loads(kubectl.ask("create", path, "--filename=-", given=question))["status"]
        except InfraError as problem:
            raise SetupError(f"Cannot use {where}. {problem} Check KUBECONFIG and sandbox.context.") from None
        if not answer.get("incomplete") and (lacking := _lacking(answer.get("resourceRules") or ())):
            advice = "Check sandbox.namespace, or ask for the role that the manual's page on Kubernetes gives."
            raise SetupError(f"You may not {lacking[0]} in {where}. {advice}")
        with contextlib.suppress(InfraError):  # the role may not look
            if not kubectl.peek("namespace", kubectl.namespace):
                raise SetupError(f"There is no {where}. Create it, or check sandbox.namespace.")
        return f"Kubernetes {version}, {where}"

    def _reference(self, image: str) -> str:
        self.pull(image)
        return self.image_store.reference(image, self.image(image))

    def _witness(self) -> Object:
        """The running witness pod of `isolation`. This machine's processes share it until their last lease ends."""
        lease, tools = self._started_lease(), self._reference(self.options.tools_image)
        name = f"agentbench-witness-{digest([manifests.group(), tools, self.options.model_dump()])[:12]}"
        found = self._kubectl.get("pod", name)
        while found and why_ended(name, found):
            self.remove("pod", name)
            sleep(1)
            found = self._kubectl.get("pod", name)
        owners = found.get("metadata", {}).get("ownerReferences", ())
        if not (found.get("status", {}).get("podIP") and any(owner["name"] == lease.name for owner in owners)):
            owner = lease.renew()
            found = self._starter.start(manifests.witness(manifests.metadata(name, owner), tools, self.options))
            self._kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **owner}}, lease.name)
            self._kubectl.apply(witness_policy(manifests.metadata(name, owned_by(found))))
        return found

    def _started_lease(self) -> "JobLease":
        with self._lock:
            if self._lease is None:
                self._remove_abandoned(self.leftovers())
                self._lease = JobLease(self._kubectl, self.patience)
            return self._lease

    def _discard(self, kind: ownership.Kind, name: str) -> None:
        try:
            self.remove(kind, name)
        except InfraError as problem:  # raising it would hide a result or another error
            self.say(f"{problem} The {kind} {name} ends with the run.")

    def _try_a_pod(self, largest: Spec) -> str:
        began, idle = now(), [f"{scripts.PATH}/sleep", "3600"]
        spec = Spec(self.options.tools_image, idle, (), purpose="doctor")
        with self.start(replace(spec, memory_mb=largest.memory_mb, cpus=largest.cpus, devices=largest.devices)) as pod:
            kills_all = pod.run_script("cat /sys/fs/cgroup/memory.oom.group").strip() == b"1"
        if said := self._starter.events(pod.name).get("FailedToRetrieveImagePullSecret"):
            raise SetupError(f"{said} Check sandbox.pull_secrets.")
        size = manifests.described(manifests.resources(largest, self.options))
        caveat = "; a command that runs out of memory will end its pod" if kills_all else ""
        return f"one with {size} ran after {now() - began:.0f} s, and is isolated{caveat}"


def _lacking(rules: Sequence[Object]) -> list[str]:
    def allows(rule: Object, resource: str, verb: str) -> bool:
        return bool({resource, "*"} & {*rule.get("resources", ())} and {verb, "*"} & {*rule["verbs"]})

    needs = ((resource, verb) for resource, verbs in RIGHTS.items() for verb in verbs)
    return [f"{verb} {resource}" for resource, verb in needs if not any(allows(one, resource, verb) for one in rules)]


class JobLease:
    """Makes the cluster delete this process's pods, however the process ends.

    The pods belong to a Job that runs nothing and has a deadline, which the process keeps extending. Once it stops,
    the cluster deletes the Job and the pods. The deadline outlasts the longest outage that the run would wait for.
    """

    def __init__(self, kubectl: Kubectl, patience: float) -> None:
        self.name = ownership.new_name()
        self._kubectl, self._seconds = kubectl, patience + 3 * RENEWAL_SECONDS
        self._labels = ownership.labels(self.name, self.name, keep=False, purpose="")
        self._closed, self._renewing = threading.Event(), threading.Lock()
        self._began, self._uid = time.time(), None  # the wall clock goes on while a laptop sleeps
        delete = [*kubectl.words, "delete", "job", self.name, "--ignore-not-found", "--wait=false"]
        silent = subprocess.DEVNULL
        self._reaper = subprocess.Popen(
            ["sh", "-c", _REAPER, "sh", *delete],
            stdin=subprocess.PIPE,
            stdout=silent,
            stderr=silent,
            start_new_session=True,
        )
        atexit.register(self.close)
        threading.Thread(target=self._keep, daemon=True, name="lease").start()

    def renew(self) -> Object:
        """Extend the Job, or create it again if it has expired. Returns the metadata for objects that it owns."""
        return self._kubectl.retrier.patiently(self._renew_once)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._closed.set()
        if self._renewing.acquire(timeout=_CLOSING_SECONDS):  # or a renewal under way would bring it back
            self._renewing.release()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._reaper.communicate(b"closed\n", _CLOSING_SECONDS)

    def _renew_once(self) -> Object:
        with self._renewing:
            seconds = time.time() - self._began + self._seconds
            job = self._kubectl.apply_once(manifests.lease(self.name, self._labels, seconds))
            if self._uid != job["metadata"]["uid"]:
                self._began, self._uid = time.time(), job["metadata"]["uid"]
            return owned_by(job)

    def _keep(self) -> None:
        while not self._closed.wait(RENEWAL_SECONDS):
            with contextlib.suppress(InfraError):  # whoever uses a pod reports an outage
                self._renew_once()
