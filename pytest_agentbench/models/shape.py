"""The form that requests take, and changing it where a server refuses a choice of ours.

Nothing that the user has set is ever changed, and nothing that this server has already accepted.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from pytest_agentbench.core.sections import ProtocolName
from pytest_agentbench.models.failures import Refusal

PROTOCOL, TOOLS, STREAM, STREAM_OPTIONS = "protocol", "tools", "stream", "stream_options"
_NO_TOOLS = re.compile(r"\btools\b|tool.?(choice|call|use)|function.?call")
_UNSUPPORTED = re.compile(r"support|requires|enable|not (allowed|permitted|available)|unrecognized|unknown|unexpected")


@dataclass(frozen=True)
class Shape:
    protocol: ProtocolName
    left_out: frozenset[str] = frozenset()  # `TOOLS`, `STREAM`, `STREAM_OPTIONS`, or the name of a default parameter

    def after(self, refusal: Refusal, choices: Collection[str]) -> "tuple[Shape, str, str] | None":
        """Drop the one of our `choices` that a refusal names. Returns the new shape, that choice, and a note."""
        words = refusal.words
        if not refusal.may_be_the_agents:
            return None
        if self.protocol == "openai-chat" and re.search(r"/responses|responses (api|endpoint)", words):
            note = "openai-responses, as the server asked"
            return (replace(self, protocol="openai-responses"), PROTOCOL, note) if PROTOCOL in choices else None
        named = [
            name
            for name in sorted(choices, key=len, reverse=True)
            if name not in (PROTOCOL, TOOLS) and re.search(rf"(?<![a-z]){re.escape(name).replace('_', '.')}", words)
        ]
        if TOOLS in choices and _NO_TOOLS.search(words) and _UNSUPPORTED.search(words):
            named.append(TOOLS)
        if not named:
            return None
        note = "described in the prompt" if named[0] == TOOLS else "left out"
        return replace(self, left_out=self.left_out | {named[0]}), named[0], f"{note}, since the server refused that"
