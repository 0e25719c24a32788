"""A program's way to its model: a gateway on the container's own 127.0.0.1. The key stays with the harness."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from pytest_agentbench.benchmarks.base import AnyBenchmark
from pytest_agentbench.benchmarks.coding.agents.workspace import Workspace
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.http import Peer
from pytest_agentbench.core.secrets import SHORTEST_SCRUBBED, remember_named
from pytest_agentbench.core.sections import DEFAULT_KEY_VARIABLE, EXTRA_HEADERS, ModelOptions
from pytest_agentbench.core.text import some
from pytest_agentbench.models.endpoint import ANTHROPIC, GOOGLE, OPENAI, Provider
from pytest_agentbench.models.gateway import Gateway, Upstream
from pytest_agentbench.runtime.containers import Sandbox
from pytest_agentbench.runtime.containers.relay import Relay

EFFORT = "reasoning_effort"
STAND_IN = "added-by-the-gateway"  # programs will not start without one
PROVIDERS = (OPENAI, ANTHROPIC, GOOGLE)
URL_VARIABLES = ("MODEL_BASE_URL", *(provider.url_variable for provider in PROVIDERS))
KEY_VARIABLES = (DEFAULT_KEY_VARIABLE, *(name for provider in PROVIDERS for name in provider.key_variables))


class Line:
    """One attempt's gateway, and the relay that leads to it."""

    def __init__(self, gateway: Gateway, container: Sandbox) -> None:
        self.gateway, self.relay = gateway, Relay(container, self._serve)
        self._breaks_when_heard = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.relay.port}"

    @property
    def was_dropped(self) -> bool:
        """Whether the program has not been heard from since the relay broke."""
        return self.relay.breaks > self._breaks_when_heard

    def _serve(self, peer: Peer) -> None:
        self._breaks_when_heard = self.relay.breaks
        self.gateway.serve(peer)


class Access:
    """The run's model service, for the programs of one agent. `helpers` matches other models that it may call."""

    def __init__(self, bench: AnyBenchmark, provider: Provider, helpers: str = "") -> None:
        settings = bench.settings
        upstream = Upstream(bench.config.options.model, provider, bench.link, settings.max_retries, bench.observe)
        self.upstream = bench.close_later(upstream)
        self.key_variables = (*KEY_VARIABLES, *provider.key_variables)  # a program may read more than its provider's
        self._observe = bench.observe
        self._other_models = re.compile("|".join([helpers, *map(re.escape, settings.agent_models or ())]))

    @contextlib.contextmanager
    def line(self, workspace: Workspace) -> Iterator[Line]:
        self._observe("base_url", self.upstream.endpoint.base_url)
        gateway = Gateway(
            self.upstream,
            workspace.attempt,
            workspace.check_budget,
            is_online=workspace.network == "bridge",
            may_call=lambda model: bool(model and self._other_models.fullmatch(model)),
        )
        line = Line(gateway, workspace.container)
        with contextlib.closing(gateway), line.relay:
            yield line


def gateway_env(url: str, model: str) -> dict[str, str]:
    """The variables that lead a user's command to the gateway, whichever provider's client it has."""
    urls = {provider.url_variable: url + "/v1" * (provider is OPENAI) for provider in PROVIDERS}
    keys = dict.fromkeys((DEFAULT_KEY_VARIABLE, *(provider.key_variables[0] for provider in PROVIDERS)), STAND_IN)
    return {"MODEL_NAME": model, "MODEL_BASE_URL": f"{url}/v1", **urls, **keys}


def passed_env(names: Iterable[str], access: Access | None) -> dict[str, str]:
    """The variables that `agent_env` names. A model's key among them is replaced by the stand-in."""
    env, key = {}, access.upstream.endpoint.key if access else None
    for name in names:
        if name not in os.environ:
            # Someone may have put a key itself there.
            shown = name if name.isidentifier() and name.isupper() else "an entry"
            raise SetupError(f"agent_env: {shown} is not set. List the names of variables that you have exported.")
        is_a_key = name in (access.key_variables if access else KEY_VARIABLES)
        if is_a_key and not access:
            raise SetupError(
                f"agent_env: {name} would put a model's key in the container. "
                "Give --bench-model, and the harness adds the key to the command's calls."
            )
        if access and name in URL_VARIABLES:  # it says where the gateway is to send the calls
            continue
        env[name] = STAND_IN if is_a_key else os.environ[name]
        if key and key.reveal() in env[name] and len(key.reveal()) >= SHORTEST_SCRUBBED:
            env[name] = env[name].replace(key.reveal(), STAND_IN)
        if env[name] != STAND_IN:
            remember_named(name, env[name], is_handed_over=True)
    return env


def refuse_unsendable(name: str, options: ModelOptions, *, takes_effort: bool = False) -> None:
    """Refuse request parameters, which would be recorded with the run and have had no effect on it."""
    if unsendable := [key for key in options.params if key not in (EXTRA_HEADERS, *[EFFORT] * takes_effort)]:
        takes = f" It takes only {EFFORT}." * takes_effort
        raise SetupError(
            f"{name} makes its own requests, so {some(unsendable)} cannot be put in them.{takes} "
            "Pass its own options through agent_args or agent_env."
        )
