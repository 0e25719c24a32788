"""Which benchmarks this run has, and one instance of each for each variant."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pytest

from pytest_agentbench.benchmarks.base import BUILT_IN, AnyBenchmark, built_in
from pytest_agentbench.benchmarks.planning import check_shared_keys
from pytest_agentbench.core.bundled import SUITES
from pytest_agentbench.core.config import Config, Options, naming
from pytest_agentbench.core.errors import AgentbenchError, SetupError
from pytest_agentbench.core.flags import CONFIG_NAME
from pytest_agentbench.core.link import Carrier, Resources, Run
from pytest_agentbench.core.text import canonical, printable
from pytest_agentbench.plugin import fixtures
from pytest_agentbench.plugin.built_in import Request, is_discovery, request_in
from pytest_agentbench.plugin.internals import fixture_names_in, worker_count, workers_channel
from pytest_agentbench.plugin.workers import Coordinator

NOTHING_TO_VALIDATE = "Only android-bench and harbor have coding tasks to validate. Name one with --bench."
_BUILT_IN_NAMES = frozenset(map(canonical, BUILT_IN))


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except AgentbenchError as problem:
        raise pytest.UsageError(printable(str(problem))) from None


def is_only_listing(config: pytest.Config) -> bool:
    """Whether pytest was asked to list things, not to run them."""
    listing = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "help", "markers")
    return any(config.getoption(name, False) for name in listing)


class Suites:
    """Makes the benchmarks that the command line asks for, checks them before a run, and closes them after it."""

    def __init__(
        self,
        config: pytest.Config,
        carrier_of: Callable[[str], Carrier],
        coordinator: Coordinator,
        variants: Callable[[], list[Config]],
    ) -> None:
        self.named = {canonical(name): name for given in config.option.bench or () for name in given.split(",")}
        self.instances: dict[str, list[AnyBenchmark]] = {}
        self.requested: dict[Path, set[str]] = {}  # the tests asked for, by built-in file; an empty name is all of them
        self.configured: list[Path] = []  # the built-in files that are asked for through the config file
        self._config, self._variants = config, variants
        self._carrier_of, self._coordinator = carrier_of, coordinator

    @property
    def options(self) -> Options:
        """The options that are the same for every variant, such as `runs`."""
        return self._variants()[0].options

    def take_arguments(self) -> None:
        """Work out which built-in suites are asked for, and leave pytest the arguments for the user's own tests."""
        config = self._config
        found = {argument: request_in(argument, config) for argument in config.args}
        requests = list(filter(None, found.values()))
        names_config_file = Request(None) in requests and not self.named
        if names_config_file or is_discovery(config):
            with as_usage_error():
                self.configured = _files_of(name for one in self._variants() for name, _ in one.sections)
        if names_config_file and not self.configured:
            raise pytest.UsageError(f"{CONFIG_NAME} names no built-in suite. List one under `benchmarks:`.")

        config.args = [argument for argument in config.args if not found[argument]]
        named = _files_of(self.named)
        if named and len(named) == len(self.named) and config.args_source is not pytest.Config.ArgsSource.ARGS:
            config.args = []
        if config.option.bench_validate:
            if not self.named or not self.named.keys() <= {"android_bench", "harbor"} or config.args or requests:
                raise pytest.UsageError(f"{NOTHING_TO_VALIDATE} Select tasks with -k, and name no file.")
            named = [SUITES / "validation.py"]
        if not any(request.test for request in requests):  # a click on one task must not run a whole suite
            requests += map(Request, named)
        for file, test in requests:
            if file:
                self.requested.setdefault(file, set()).add(test)

    def get(self, kind: type[AnyBenchmark]) -> list[AnyBenchmark]:
        """The benchmark of each variant."""
        if kind.name not in self.instances:
            resources = Resources()
            self.instances[kind.name] = [self._make(kind, config, resources) for config in self._variants()]
        if type(self.instances[kind.name][0]) is not kind:
            raise SetupError(f"Two benchmarks are named {kind.name!r}. Rename one.")
        return self.instances[kind.name]

    def _make(self, kind: type[AnyBenchmark], config: Config, resources: Resources) -> AnyBenchmark:
        with naming(config.variant):
            carrier, workers = self._carrier_of(config.variant), worker_count(self._config)
            return kind(config, Run(carrier, workers, resources, self._coordinator.resumed_tasks))

    def lacks_model(self, bench: AnyBenchmark) -> bool:
        return bench.choice.needs_model and not bench.config.options.model.name

    def check_names(self, kinds: Sequence[type[AnyBenchmark]]) -> None:
        for config in self._variants():
            config.check_names({kind.name: kind.settings_class for kind in kinds})

    def check(self, benches: Sequence[AnyBenchmark]) -> None:
        """Check what the benchmarks need. Cheap things come first, so that a missing key waits for no download."""
        check_shared_keys(benches)
        for bench in benches:
            with naming(bench.variant):
                _ = bench.choice.needs_model and bench.model
        for bench in benches:
            with naming(bench.variant):
                _ = bench.tasks
                for check in bench.all_checks().values():
                    check()

    def pytest_sessionstart(self) -> None:
        """Refuse a run that cannot work before any worker starts. Remote workers check their own machines."""
        if workers_channel(self._config) or is_only_listing(self._config) or not self.named:
            return
        specs = self._config.getoption("tx", None) or ()
        remote = any("popen" not in re.split(r"//|\*", spec) or "via=" in spec for spec in specs)
        with as_usage_error():
            kinds = [kind for name in self.named if (kind := built_in(name))]
            if len(kinds) == len(self.named):
                self.check_names(kinds)
            benches = [self.get(kind) for kind in kinds]
            self._coordinator.check_folder()
            for variants in () if remote or self._may_have_overrides() or self._may_skip_variants() else benches:
                self.check(variants)
                self._coordinator.mark_checked(variants[0].name)

    def _may_skip_variants(self) -> bool:
        """Whether `-k` may leave a variant out, whose key or agent is then not needed."""
        return bool(self._config.option.keyword) and len(self._variants()) > 1

    def _may_have_overrides(self) -> bool:
        """Whether the user's fixtures may replace ours, in which case only collection can tell what the run needs."""
        plugins = [plugin for plugin in self._config.pluginmanager.get_plugins() if plugin is not fixtures]
        has_own_tests = bool(self._config.args)
        return has_own_tests or any(fixture_names_in(plugin) & {"agent", "model", "device"} for plugin in plugins)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        with contextlib.ExitStack() as stack:
            for bench in itertools.chain(*self.instances.values()):
                stack.callback(bench.close)


def _files_of(names: Iterable[str]) -> list[Path]:
    """The test files of those of the suites that are built in."""
    return [SUITES / f"test_{name}.py" for name in dict.fromkeys(map(canonical, names)) if name in _BUILT_IN_NAMES]
