"""Deciding whose fault a refused request is."""

from collections.abc import Callable
from typing import TypeVar

from pytest_agentbench.core.records import RetryKind
from pytest_agentbench.models.failures import ModelRefused, Refusal, RequestRefused
from pytest_agentbench.models.patience import Note, Patience

T = TypeVar("T")


class Referee:
    """A refusal is the agent's if its replies made the request, and a control comes through.

    It stops the run if the control is refused too. With no control, it does so only if nothing has been answered.
    """

    def __init__(self, patience: Patience, key_variable: str) -> None:
        self._patience, self._key_variable = patience, key_variable

    def settle(
        self,
        refusal: Refusal,
        note: Note,
        *,
        is_first: bool,
        control: Callable[[], object] | None,
        again: Callable[[], T] | None,
    ) -> T:
        """Raise the error that gives the blame, unless the request comes through when it is sent `again`."""
        is_about_the_account = refusal.cause in ("key", "quota", "not_found")
        if not self._patience.health.last_answered and (is_about_the_account or not control):
            note("wait", str(refusal))
            raise ModelRefused(self._explain(refusal, "refused the first request"), refusal.cause) from None
        kind: RetryKind = "call" if refusal.may_be_the_agents and not refusal.is_overflow else "wait"
        if control and refusal.status != 413:
            if was_away := self._was_away(refusal, note, control):
                kind = "wait"
            if again and (was_away or not refusal.is_final):
                try:
                    answer = again()
                except Refusal as second:
                    refusal = second
                else:
                    note(kind, str(refusal))
                    return answer
            if refusal.may_be_the_agents and not is_first:
                raise refusal.as_the_agents() from None
        note(kind, str(refusal))  # a resume will send it again
        raise self._patience.lost(self._explain(refusal, "refused the request"), refusal.cause) from None

    def _was_away(self, refusal: Refusal, note: Note, control: Callable[[], object]) -> bool:
        """Whether the service refused the control too, for a moment. If it goes on doing so, the run stops."""
        try:
            return self._patience.insist_on(control)
        except (Refusal, RequestRefused) as problem:
            note("wait", str(refusal))
            latest = problem if isinstance(problem, Refusal) else refusal
            raise ModelRefused(self._explain(latest, "refuses even a tiny request"), latest.cause) from None

    def _explain(self, refusal: Refusal, what_it_did: str) -> str:
        match refusal.cause:
            case "key":
                return f"The model service refused the key ({refusal}). Check {self._key_variable}."
            case "quota":
                return f"The model service's quota is spent ({refusal}). Add credit or raise the limit, then resume."
            case "not_found":
                advice = "Check --bench-model, --bench-base-url and --bench-protocol."
                return f"The model or its endpoint was not found ({refusal}). {advice}"
        return f"The model service {what_it_did} ({refusal}). {self._remedy(refusal)}"

    def _remedy(self, refusal: Refusal) -> str:
        if refusal.status == 413:
            return "Raise the limit on a request's size (in nginx, client_max_body_size), then resume."
        if refusal.status == 403:
            return f"Check that the key in {self._key_variable} may use this model, and has credit."
        if refusal.is_overflow:
            return "Raise the server's context length, then resume."
        return "Check the key, its credit, and the model's name and parameters; `agentbench doctor` tries them."
