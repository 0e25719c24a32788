"""Deciding where requests go, and which key may go there."""

import os
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit, urlunsplit

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.http import check_url
from pytest_agentbench.core.secrets import MASK, SHORTEST_SCRUBBED, Secret, is_secret_name, public_url, remember
from pytest_agentbench.core.sections import DEFAULT_KEY_VARIABLE, ModelOptions, ProtocolName

Dialect = ProtocolName | Literal["gemini"]  # only the gateway speaks Google's


@dataclass(frozen=True)
class Provider:
    """A vendor's model service, and the variables through which people choose and unlock it."""

    dialect: Dialect
    base_url: str
    url_variable: str
    key_variables: tuple[str, ...]
    header_variables: dict[str, str]


OPENAI = Provider(
    "openai-chat",
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    ("OPENAI_API_KEY",),
    {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
)
ANTHROPIC = Provider(
    "anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), {}
)
GOOGLE = Provider(
    "gemini", "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", ("GEMINI_API_KEY",), {}
)
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
_BEARER_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")


class NoKey(SetupError):
    """The endpoint is a provider's own, and no key for it is set."""


class Endpoint:
    def __init__(self, options: ModelOptions, protocol: Dialect, provider: Provider | None = None) -> None:
        provider = provider or (ANTHROPIC if protocol == "anthropic" else OPENAI)
        providers_url = os.environ.get(provider.url_variable, "").strip() or provider.base_url
        try:
            self._base = _with_version(check_url(options.base_url or providers_url), protocol)
        except ValueError as problem:
            raise SetupError(f"{provider.url_variable}: {problem}") from None
        self.base_url = public_url(self._base)
        trusted = self._base in (_with_version(url, protocol) for url in (provider.base_url, providers_url))
        self.key_variable, self.key = find_key(options.api_key_env, provider.key_variables if trusted else ())
        self.is_providers_own = self._base == _with_version(provider.base_url, protocol)
        if self.key is None and self.is_providers_own:
            raise NoKey(
                f"No key for {self.base_url}. Set {DEFAULT_KEY_VARIABLE} or {provider.key_variables[0]}, "
                "or give --bench-base-url for another server."
            )
        self._key_header = None if self.key_variable in _BEARER_VARIABLES else _KEY_HEADERS.get(protocol)
        variables = provider.header_variables if trusted else {}
        self._headers = {name: os.environ[source].strip() for name, source in variables.items() if os.getenv(source)}
        self._headers |= options.all_headers
        for name, value in options.all_headers.items():
            if is_secret_name(name):
                remember(value.removeprefix("Bearer "))

    def url(self, target: str) -> str:
        """The URL of a path below the base, which may have a query."""
        parts, (path, _, query) = urlsplit(self._base), target.partition("?")
        return urlunsplit(parts._replace(path=parts.path + path, query="&".join(filter(None, [parts.query, query]))))

    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        if self.key and self._key_header:
            headers[self._key_header] = self.key.reveal()
        elif self.key:
            headers["authorization"] = f"Bearer {self.key.reveal()}"
        return headers | self._headers

    def without_credentials(self, text: str, status: int) -> str:
        """Mask an error. Servers echo what they refuse, and the general scrub passes over stand-ins and headers."""
        key = [self.key.reveal()] if self.key else []
        for value in (*key, *self._headers.values()):
            if len(value) >= SHORTEST_SCRUBBED or (value in key and status in (401, 403)):
                text = text.replace(value, MASK)
        return text


def _with_version(url: str, protocol: Dialect) -> str:
    """Normalise a base URL. OpenAI's hold `/v1` and Anthropic's do not, and people paste whole request URLs."""
    parts = urlsplit(url)
    path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
    if protocol == "gemini":  # each request names its version
        path = re.sub(r"/v1(beta)?(/openai)?$", "", path)
    elif not path or (protocol == "anthropic" and not path.endswith("/v1")):
        path += "/v1"
    return urlunsplit(parts._replace(path=path, fragment=""))


def find_key(named: str | None, providers: tuple[str, ...]) -> tuple[str, Secret | None]:
    """Find a key and its variable: the one `named`, else the first that is set of our own and the `providers`."""
    for variable in (named,) if named else (DEFAULT_KEY_VARIABLE, *providers):
        if value := os.environ.get(variable, "").strip():
            key = Secret(value)
            if not re.fullmatch(r"[!-~]+", value):
                raise SetupError(f"The key in {variable} has a space, line break or non-ASCII character. Set it again.")
            return variable, key
    if named:
        # Some keys look like variable names, but those are not all in capitals.
        shown = named if named.isupper() else "The variable that api_key_env names"
        raise SetupError(f"{shown} is not set. Export the key in it, or leave out api_key_env (--bench-api-key-env).")
    return DEFAULT_KEY_VARIABLE, None
