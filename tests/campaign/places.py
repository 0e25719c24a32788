"""Where a trial's containers run. Each place sees only what its own trial has started.

The run reaches it through a relay, so that an outage touches no other user of the engine or the cluster.
"""

import contextlib
import hashlib
import os

from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backends.docker import reaper
from tests.support.cluster import Namespace, inside_the_cluster
from tests.support.docker import Docker
from tests.support.relay import Relay


class Place:
    """Its `env` and `settings` send a run there. Make it before any server, and close it in the same thread."""

    share: int  # of the seeds with containers
    blows: tuple[str, ...]
    is_at_hand: bool
    relay: Relay

    def __init__(self):
        self._held = contextlib.ExitStack()
        self._docker = self._held.enter_context(contextlib.closing(Docker()))
        self.image, self.env, self.settings = self._docker.image, self._docker.env, {}

    def strike(self, kind):
        """Deal one of its `blows`. Returns whether a container was running."""
        if not (running := self._running()):
            return False
        if kind.endswith(("cut", "away for 2 s")):
            self.relay.cut(0 if kind.endswith("cut") else 2)
        else:
            self._destroy(kind, running[0])
        return True

    def heal(self):
        self.relay.cut(0)

    def left(self):
        """What should have ended with the run."""
        return [*self._docker.containers(), *self._docker.networks(), *self._docker.volumes()]

    def kept(self):
        """What may wait for a resume."""
        return [image.name for image in self._docker.work_images()]

    def close(self):
        with self._held:
            suffix = hashlib.sha256(self._docker.scope.encode()).hexdigest()[:12]  # of the task images built for it
            for image in self._docker.engine.api.images(f"*:*_{suffix}"):
                for tag in filter(lambda tag: tag.endswith(suffix), image["RepoTags"]):
                    self._docker.own(tag)


class OnDocker(Place):
    share, blows = 4, ("container removed", "engine cut", "engine away for 2 s", "engine restarted") * 2
    is_at_hand = "AGENTBENCH_TEST_IMAGE" in os.environ

    def __init__(self, folder):
        super().__init__()
        self.relay = self._held.enter_context(contextlib.closing(Relay()))
        self.env = self.env | self.relay.env

    def _running(self):
        ours = {"label": f"{ownership.SCOPE}={self._docker.scope}"}
        return [one["Id"] for one in self._docker.engine.api.containers(filters=ours)]

    def _destroy(self, kind, container):
        if kind == "container removed":  # not just killed, which an agent can do to its own
            reaper.remove(self._docker.engine.api, "container", container)
            return
        self.relay.cut(600)
        for name in self._docker.containers():
            with contextlib.suppress(OSError):  # it is not running
                self._docker.kill(name)
        self.relay.cut(1)


class OnCluster(Place):
    share, blows = 1, ("pod deleted",) * 6 + ("API server cut", "API server away for 2 s") * 2
    is_at_hand = OnDocker.is_at_hand and "AGENTBENCH_TEST_CLUSTER" in os.environ

    def __init__(self, folder):
        super().__init__()
        self._held.enter_context(inside_the_cluster())
        self._namespace = Namespace(folder, f"enforced-{self._docker.scope[:12]}")
        self._held.callback(self._namespace.close)
        self.relay, self.env = self._namespace.relay, self.env | self._namespace.env
        self.settings = {"sandbox": self._namespace.options}

    def left(self):
        found = self._namespace.find("pods,jobs,networkpolicies,persistentvolumeclaims")
        return [*super().left(), *(one["metadata"]["name"] for one in found)]

    def _running(self):
        return self._namespace.pods()

    def _destroy(self, kind, pod):
        self._namespace.delete(pod)


PLACES = {"docker": OnDocker, "kubernetes": OnCluster}
