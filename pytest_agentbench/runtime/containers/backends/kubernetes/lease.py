"""What ends a process's pods, however that process ends.

They belong to a Job that runs nothing and has a deadline, which the process keeps moving. Once it stops doing so, the
cluster deletes the Job, and the pods with it. Nothing in a pod has a say in that.
"""

import atexit
import contextlib
import subprocess
import threading
import time

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backends.kubernetes import manifests
from pytest_agentbench.runtime.containers.backends.kubernetes.kubectl import Kubectl, Object, owned_by

RENEWAL_SECONDS = 30
# Its input ends when this process does. After a kill, a renewal that was under way may yet bring the Job back.
_REAPER = """delete() { for _ in 1 2 3 4 5 6 7 8 9 10 11 12; do "$@" && break; sleep 10; done; }
read -r closed; delete "$@"; [ "$closed" ] || { sleep 15; delete "$@"; }"""
_CLOSING_SECONDS = 10


class Lease:
    """It outlasts the longest outage of the cluster that the run would wait for."""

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
        """Returns the metadata of what it owns. If it had run out, it begins anew."""
        return self._kubectl.patience.patiently(self._renew_once)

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
