"""`${NAME}` in task files. A task gets a credential from this machine only if the user has named it."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.secrets import is_secret_name, remember_named

_WHOLE_VALUE = re.compile(r"\$\{([^}:]++)(?::-(.*))?\}")


@dataclass(frozen=True)
class Variables:
    allowed: Collection[str]  # the credentials that the user has named
    origin: Path  # the file that asks for them
    own: Mapping[str, str] = field(default_factory=dict, repr=False)  # these come before this machine's

    def get(self, name: str) -> str | None:
        if name in self.own:
            return self.own[name]
        value = os.environ.get(name)
        if value and is_secret_name(name):
            if name not in self.allowed:
                raise SetupError(
                    f"{self.origin} asks for {name}, which looks like a credential. "
                    f"If the task may have it, add --bench-param pass_env={name}."
                )
            remember_named(name, value, is_handed_over=True)
        return value

    def resolve(self, env: Mapping[str, str]) -> dict[str, str]:
        """Fill in an `env` table of task.toml, where only a whole value can be a variable."""
        return {name: self._whole(value) for name, value in env.items()}

    def _whole(self, text: str) -> str:
        if not (found := _WHOLE_VALUE.fullmatch(text)):
            return text
        value = self.get(found[1])
        if value is None and found[2] is None:
            raise SetupError(f"{self.origin} needs the variable {found[1]}, which is not set. Export it.")
        return found[2] if value is None else value
