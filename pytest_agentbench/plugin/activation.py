"""Wiring the plugin's parts to the role of this process: the only one, the xdist controller, or a worker."""

from functools import cached_property
from typing import Any, cast

import pytest

from pytest_agentbench.core.config import Config, Source, load_variants
from pytest_agentbench.core.flags import FLAGS
from pytest_agentbench.core.link import stand_in
from pytest_agentbench.plugin.built_in import Project, project_folder
from pytest_agentbench.plugin.collection import Collector
from pytest_agentbench.plugin.controller import Controller
from pytest_agentbench.plugin.debugging import Debugging
from pytest_agentbench.plugin.fixtures import PREDICTIONS
from pytest_agentbench.plugin.internals import workers_channel
from pytest_agentbench.plugin.outcomes import Masking
from pytest_agentbench.plugin.predictions import Predictions
from pytest_agentbench.plugin.runner import Runner
from pytest_agentbench.plugin.suites import Suites
from pytest_agentbench.plugin.workers import COORDINATOR, Coordinator, WorkerLink


class Activation:
    """Creates and registers the plugin's parts.

    It reads no settings until they are needed, because an error here would be shown as a collection traceback.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._flags = {name.replace("-", "_"): config.getoption(f"--bench-{name}") for name in FLAGS}
        home = project_folder(config.args, config)
        self._link: WorkerLink | Controller
        if channel := workers_channel(config):
            self._link = WorkerLink(channel)
        else:
            self._link = Controller(config, home, lambda: self.variants)
        self._coordinator = cast(Coordinator, stand_in(self._link.carrier(COORDINATOR), COORDINATOR))
        self.suites = Suites(config, self._link.carrier, self._coordinator, lambda: self.variants)
        debugging = Debugging()
        predictions = config.stash[PREDICTIONS] = Predictions(config, debugging)
        runner = Runner(config, self._coordinator, predictions)
        project = Project(home)
        collector = Collector(config, self._coordinator, self.suites, project)
        parts = {
            "link": self._link,
            "suites": self.suites,
            "project": project,
            "collector": collector,
            "runner": runner,
            "debugging": debugging,
            "predictions": predictions,
            "masking": Masking(config),
        }
        for name, part in parts.items():
            config.pluginmanager.register(part, f"agentbench-{name}")

    def serve(self, channel: Any, message: Any) -> None:
        assert isinstance(self._link, Controller)
        self._link.workers.serve(channel, message)

    @cached_property
    def variants(self) -> list[Config]:
        """Each variant's options. Workers use the controller's config file, so remote ones run the same benchmark."""
        models = self._coordinator.models()
        flags = self._flags | ({"model": models} if len(models) > 1 else {})
        return load_variants(flags, self._config.invocation_params.dir, Source(*self._coordinator.source()))
