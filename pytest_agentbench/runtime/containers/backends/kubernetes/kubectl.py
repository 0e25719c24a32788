"""Asking the cluster through kubectl, which knows every way of logging in."""

import json
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import Any

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.sections import SandboxOptions
from pytest_agentbench.core.text import one_line
from pytest_agentbench.runtime.containers.failures import EngineCut, EngineError
from pytest_agentbench.runtime.containers.images import Say
from pytest_agentbench.runtime.containers.patience import Patience

Object = dict[str, Any]
ANSWER_SECONDS = 60
_NO_RIGHT = re.compile(r'User ".*" cannot \w+ resource')
_VERDICT = re.compile(r"Error from server \((NotFound|Forbidden|AlreadyExists|Conflict|BadRequest)\)| is (invalid):")


class Refused(EngineError):
    """The API server understood, and said no. `reason` is its own word, such as NotFound."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class Kubectl:
    """It keeps to the context and namespace that were current when it was made."""

    def __init__(self, options: SandboxOptions, say: Say, seconds: float) -> None:
        if not (program := shutil.which("kubectl")):
            raise SetupError("The sandbox kubernetes needs the kubectl command, 1.30 or later. Install it.")
        self.words = [program, *([f"--context={options.context}"] if options.context else ())]
        try:
            (context,) = json.loads(self.once("config", "view", "--minify", "--output=json"))["contexts"]
        except EngineError as problem:
            raise SetupError(f"{problem} Check KUBECONFIG and sandbox.context.") from None
        self.context = context["name"]
        self.namespace = options.namespace or context["context"].get("namespace") or "default"
        self.words[1:] = [f"--context={self.context}", f"--namespace={self.namespace}"]
        self.where = f"namespace {self.namespace} of {self.context}"
        self.patience = Patience("cluster", lambda: self.once("get", "--raw=/readyz"), say, seconds, 1.0)

    def once(self, *words: str, given: Object | None = None) -> bytes:
        """Raises `Refused`, or `EngineCut` for anything that may pass."""
        try:
            done = subprocess.run(
                [*self.words, *words],
                input=json.dumps(given).encode() if given else b"",
                capture_output=True,
                timeout=ANSWER_SECONDS,
                start_new_session=True,  # Ctrl-C is for the harness to act on
            )
        except subprocess.TimeoutExpired:
            raise EngineCut(f"kubectl {words[0]} got no answer in {ANSWER_SECONDS} s.") from None
        if done.returncode:
            raise failure(words[0], done.stderr)
        return done.stdout

    def ask(self, *words: str, given: Object | None = None) -> bytes:
        """Make a request that is safe to repeat."""
        return self.patience.patiently(lambda: self.once(*words, given=given))

    def peek(self, kind: str, name: str) -> Object:
        """Nothing if it does not exist. An outage is not waited for."""
        return dict(json.loads(self.once("get", kind, name, "--ignore-not-found", "--output=json") or "{}"))

    def get(self, kind: str, name: str) -> Object:
        return self.patience.patiently(lambda: self.peek(kind, name))

    def list(self, kind: str, *filters: str) -> list[Object]:
        return list(json.loads(self.ask("get", kind, *filters, "--output=json"))["items"])

    def create(self, wanted: Object) -> Object:
        """If it exists, as when an answer was lost, that one is returned."""
        try:
            return dict(json.loads(self.ask("create", "--validate=false", "--output=json", "-f", "-", given=wanted)))
        except Refused:
            for found in self.list(wanted["kind"], f"--field-selector=metadata.name={wanted['metadata']['name']}"):
                return found
            raise

    def apply(self, wanted: Object, manager: str = "agentbench") -> Object:
        """Create the object, or replace the fields that `manager` gave before."""
        return self.patience.patiently(lambda: self.apply_once(wanted, manager))

    def apply_once(self, wanted: Object, manager: str = "agentbench") -> Object:
        how = "--server-side", "--force-conflicts", "--validate=false", f"--field-manager={manager}", "--output=json"
        return dict(json.loads(self.once("apply", *how, "--filename=-", given=wanted)))


def failure(verb: str, printed: bytes) -> EngineError:
    text = printed.decode(errors="replace")
    said = " ".join(line for line in text.splitlines() if not re.match(r"[EWI]\d{4} |Warning: ", line)) or text
    message = f"kubectl {verb} failed: {one_line(said, 600).rstrip('.')}."
    # Rights are checked before a run. An API server that has just started denies them until it has read its roles.
    found = None if _NO_RIGHT.search(said) else _VERDICT.search(said)
    return Refused(message, found[1] or found[2]) if found else EngineCut(message)


def owned_by(owner: Mapping[str, Any]) -> Object:
    """Metadata by which the cluster deletes an object with its owner."""
    named = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **named}]}
