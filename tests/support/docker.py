"""The `docker` fixture, for tests with that marker."""

import contextlib
import os
from uuid import uuid4

import pytest

from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.runtime.containers import Engine, Spec, ownership
from pytest_agentbench.runtime.containers.backends.docker import reaper
from tests.support.project import wait_for


class Docker:
    """The engine as one test sees it: only what that test, or a command that it ran, has started."""

    def __init__(self):
        self.scope = uuid4().hex
        self.env = {ownership.SCOPE_VARIABLE: self.scope}
        self.said = []
        self.engine = Engine(say=self.said.append)
        self._stack = contextlib.ExitStack()

    @property
    def image(self):
        """Debian with git, Python and Pillow."""
        return self._image("AGENTBENCH_TEST_IMAGE")

    @property
    def gradle_image(self):
        """The same with JDK 17, JUnit 4 and Gradle."""
        return self._image("AGENTBENCH_TEST_GRADLE_IMAGE")

    def start(self, image=None, **spec):
        """A container that ends with the test."""
        return self._stack.enter_context(self.engine.start(Spec(image or self.image, **spec)))

    def build(self, steps, files=None, **options):
        """Build the Dockerfile lines `steps` on `self.image`, and return the tag. It is removed when the test ends.

        The label makes it unique. Identical builds share one image, which another test could remove.
        """
        tag = self.tag(uuid4().hex[:8])
        self.engine.build(tag, f"FROM {self.image}\n{steps}\nLABEL test={tag}", files, **options)
        return tag

    def tag(self, name="image"):
        """A new name for an image that ends with the test."""
        return self.own(f"agentbench-test-{self.scope[:12]}-{name}")

    def own(self, tag):
        """The image of this name, if there comes to be one, ends with the test."""
        self._stack.callback(self._remove_image, tag)
        return tag

    def containers(self):
        """Names, of stopped ones too."""
        return [item.name for item in self._owned() if item.kind == "container"]

    def networks(self):
        return [item.name for item in self._owned() if item.kind == "network"]

    def volumes(self):
        return [item.name for item in self._owned() if item.kind == "volume"]

    def work_images(self):
        return [item for item in reaper.find_work(self.engine.api) if item.labels[ownership.SCOPE] == self.scope]

    def leave(self, *, keep=False, host=None, alive=False):
        """The name of a container that no reaper knows. Unless `alive`, its owner's ID is now another process's."""
        name = f"agentbench-{uuid4().hex[:12]}"
        labels = ownership.labels(uuid4().hex, name, keep=keep, purpose="")
        labels |= ({} if alive else {ownership.STARTED: "0"}) | ({ownership.HOST: host} if host else {})
        self.engine.api.create_container(self.image, name=name, labels=labels)
        return name

    def kill(self, name):
        self.engine.api.kill(name)

    def wait_until_clean(self):
        """For after a SIGKILL, when the reaper needs a moment."""
        wait_for(lambda: not self._owned())

    def close(self):
        self._stack.close()
        for item in [*self._owned(), *self.work_images()]:
            with contextlib.suppress(InfraError):
                reaper.remove(self.engine.api, item.kind, item.name)
        self.engine.close()

    def _owned(self):
        return reaper.find(self.engine.api, f"{ownership.SCOPE}={self.scope}")

    def _image(self, variable):
        name = os.environ.get(variable)
        if not (name and self.engine.has_image(name)):
            pytest.skip(f"docker: {variable} names no image; see .ci/docker.sh")
        return name

    def _remove_image(self, tag):
        if self.engine.has_image(tag):
            self.engine.api.remove_image(tag, force=True)


@pytest.fixture
def docker(request, monkeypatch, tmp_path):
    """Containers of this process and of the `project` fixture's commands get this test's own scope.

    This process also gets a cache of its own, or it would remember which tasks other tests have passed.
    """
    made = Docker()
    if not os.environ.get("AGENTBENCH_TEST_IMAGE"):
        pytest.skip("docker: AGENTBENCH_TEST_IMAGE is not set; see .ci/docker.sh")
    try:
        made.engine.check()
    except SetupError as problem:
        pytest.skip(f"docker: {problem}")
    monkeypatch.setenv(ownership.SCOPE_VARIABLE, made.scope)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if "project" in request.fixturenames:
        request.getfixturevalue("project").env |= made.env
    with contextlib.closing(made):
        yield made
