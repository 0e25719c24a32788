"""What a run knows of each model endpoint: whether it is down, and how fast it may be asked.

It lives beside the ledger, so all workers wait as one. Nothing here blocks: callers are told how long to sleep.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_agentbench.core import clock

FIRST_GAP_SECONDS = 0.02
LONGEST_STEP_SECONDS = 4.0
# A refusal is followed up a tenth of a gap later, and a success takes 3% off the gap. That settles at about one
# refusal to two successes. A streak of either kind grows its step, so that a new limit is found in a few requests.
_SLOWER, _SLOWER_STREAK = 0.1, 1.5
_FASTER, _FASTER_STREAK = 0.03, 1.4
_REMEMBERED = 16


class Pace:
    """Finds the rate that a throttling service allows, from nothing but its refusals.

    It spaces requests by `gap` seconds, which is 0 until one is refused. Requests are known by their number.
    """

    def __init__(self) -> None:
        self.gap = 0.0
        self.next_start = 0.0
        self.started = 0
        self._accepted: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED)  # or not refused yet
        self._paced_after = self._slowed_after = 0
        self._refusals = self._successes = 0  # in a row

    def start(self, now: float) -> int:
        self.started += 1
        self._accepted.append((self.started, now))
        self.next_start = now + self.gap
        return self.started

    def succeeded(self, number: int) -> None:
        if self.gap and number > self._paced_after:
            self.gap *= max(1 - _FASTER * _FASTER_STREAK ** min(self._successes, 20), 0.5)
            self._successes += 1
            if self.gap < 0.001:
                self.gap = 0.0

    def refused(self, number: int, now: float) -> None:
        self._accepted = deque((one for one in self._accepted if one[0] != number), _REMEMBERED)
        if number <= self._slowed_after:  # it was on its way before the last slowing down
            return
        self._refusals = self._refusals + 1 if self.gap and number == self._slowed_after + 1 else 0
        usual = (now - self._accepted[0][1]) / len(self._accepted) if self._accepted else None
        if not self.gap:
            self.gap, self._paced_after = max(usual or 0, FIRST_GAP_SECONDS), self.started
        step = min(self.gap * _SLOWER * _SLOWER_STREAK ** min(self._refusals, 30), LONGEST_STEP_SECONDS)
        # A quota that refills once a minute refuses for a long time, which says little about its rate.
        self.gap = max(self.gap, min(self.gap + step, 2 * (usual or 1)))
        self.next_start = (now if number == self.started else max(self.next_start, now)) + step
        self._slowed_after, self._successes = self.started, 0


FIRST_PROBE_SECONDS, LONGEST_PROBE_SECONDS = 0.5, 10.0
QUIET_SECONDS = 2.0  # a wait this short is not worth a line


class Health(NamedTuple):
    """An endpoint's state, as a caller sees it. Requests are numbered from 1 as they start."""

    started: int
    last_answered: int
    last_image_answered: int
    last_down: int  # the latest probe that failed
    reached: bool  # something at this address has behaved like a model service
    recoveries: int  # how many recent calls failed at first and came through when tried again
    troubled_seconds: float  # since the last answer, if it is down or throttling
    cause: str
    cuts_silent_calls: bool
    set_up_fault: str  # why waiting for it is of no use, once that is known

    @property
    def is_down(self) -> bool:
        """Whether a probe has failed, and no request that started after it has been answered."""
        return self.last_down > self.last_answered

    def has_answered_after(self, number: int, with_image: bool) -> bool:
        """Whether a request with a higher number has been answered. An answer to text does not count for an image."""
        return (self.last_image_answered if with_image else self.last_answered) > number


@dataclass
class _Endpoint:
    pace: Pace = field(default_factory=Pace)
    last_answered: int = 0
    last_image_answered: int = 0
    answered_at: float = -math.inf
    last_down: int = 0
    reached: bool = False
    recovered: deque[bool] = field(default_factory=lambda: deque(maxlen=100))
    given_up_in_a_row: int = 0
    troubled_since: float | None = None
    cause: str = ""
    cuts_silent_calls: bool = False
    held_until: float = 0.0
    probe_seconds: float = 0.0  # between requests, while it is down
    reminder: clock.Reminder | None = None
    silence_reminder: clock.Reminder | None = None
    outage_announced: bool = False
    suspected_since: float | None = None  # of being set up wrongly
    set_up_fault: str = ""


class Traffic:
    """Decides when each worker's model requests may start, from how earlier requests have fared."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._endpoints: defaultdict[str, _Endpoint] = defaultdict(_Endpoint)

    def admit(
        self, name: str, patience: float, unless_answered_after: int | None, with_image: bool = False
    ) -> tuple[int, float, Health]:
        """Decide whether a request may start. Returns its number, or 0 and the seconds to wait, and the `Health`.

        A probe is needless once a later request has been answered, and then gets neither a number nor a wait.
        """
        endpoint, now = self._endpoints[name], clock.now()
        if unless_answered_after is not None and self.health(name).has_answered_after(
            unless_answered_after, with_image
        ):
            return 0, 0.0, self.health(name)
        if (wait := max(endpoint.held_until, endpoint.pace.next_start) - now) > 0:
            self._remind(name, endpoint, wait, patience)
            return 0, wait, self.health(name)
        endpoint.held_until = now + endpoint.probe_seconds
        return endpoint.pace.start(now), 0.0, self.health(name)

    def health(self, name: str) -> Health:
        it = self._endpoints[name]
        troubled = 0.0 if it.troubled_since is None else clock.now() - it.troubled_since
        counts = it.pace.started, it.last_answered, it.last_image_answered, it.last_down, it.reached, sum(it.recovered)
        return Health(*counts, troubled, it.cause, it.cuts_silent_calls, it.set_up_fault)

    def answered(self, name: str, number: int, recovered: bool | None, with_image: bool = False) -> None:
        """Note an answered request. `recovered` says whether it had failed at first, and is None for a probe."""
        endpoint = self._endpoints[name]
        endpoint.pace.succeeded(number)
        endpoint.answered_at = clock.now()
        if with_image or not endpoint.last_answered:
            self.drop_suspicion(name)
        if with_image:
            endpoint.last_image_answered = max(endpoint.last_image_answered, number)
        endpoint.reached, endpoint.last_answered = True, max(endpoint.last_answered, number)
        if recovered is not None:
            endpoint.recovered.append(recovered)
            endpoint.given_up_in_a_row = 0
        if endpoint.probe_seconds and number < endpoint.last_down:  # it started before the outage
            return
        if endpoint.outage_announced and endpoint.troubled_since is not None:
            self._say(f"{name} answers again, after {clock.now() - endpoint.troubled_since:.0f} s")
            endpoint.reminder = None
        if endpoint.probe_seconds:
            endpoint.held_until = endpoint.probe_seconds = 0.0
        endpoint.troubled_since, endpoint.outage_announced = None, False

    def throttled(self, name: str, number: int, cause: str, wait: float | None) -> None:
        endpoint = self._troubled(name, cause, wait or 0)
        endpoint.reached = True
        endpoint.pace.refused(number, clock.now())

    def failed(self, name: str, reached: bool, was_silent: bool) -> None:
        """Note a failed request, when nobody knows yet whether the request or the service is at fault."""
        endpoint = self._endpoints[name]
        endpoint.reached |= reached
        endpoint.cuts_silent_calls |= was_silent

    def silent(self, name: str, seconds: float, limit: float) -> None:
        """Tell the user, once for all workers, that a request has had no answer for this many seconds."""
        endpoint = self._endpoints[name]
        if not endpoint.outage_announced:
            endpoint.silence_reminder = endpoint.silence_reminder or clock.Reminder(self._say)
            endpoint.silence_reminder.remind(name, "a request has had no answer; it is slow or hung", seconds, limit)

    def down(self, name: str, number: int, cause: str, wait: float | None, hung_seconds: float = 0.0) -> None:
        """Note a failed probe. From now on one request at a time finds out whether the service is back.

        `hung_seconds` have already been spent on requests that timed out, and count as part of the outage.
        """
        endpoint = self._endpoints[name]
        if number > endpoint.last_answered:
            endpoint.probe_seconds = min(1.5 * endpoint.probe_seconds or FIRST_PROBE_SECONDS, LONGEST_PROBE_SECONDS)
            since = max(clock.now() - hung_seconds, endpoint.answered_at)
            endpoint.troubled_since = since if endpoint.troubled_since is None else min(endpoint.troubled_since, since)
            self._troubled(name, cause, max(wait or 0, endpoint.probe_seconds))
        endpoint.last_down = max(endpoint.last_down, number)

    def suspect(self, name: str, fault: str, seconds: float) -> str:
        """Note a failure that suggests a set-up `fault`. Returns the fault once every failure has for `seconds`."""
        endpoint, now = self._endpoints[name], clock.now()
        if endpoint.suspected_since is None:
            endpoint.suspected_since = now
        elif now - endpoint.suspected_since >= seconds:
            endpoint.set_up_fault = fault
        return endpoint.set_up_fault

    def drop_suspicion(self, name: str) -> None:
        endpoint = self._endpoints[name]
        endpoint.suspected_since, endpoint.set_up_fault = None, ""

    def gave_up(self, name: str) -> int:
        self._endpoints[name].given_up_in_a_row += 1
        return self._endpoints[name].given_up_in_a_row

    def _troubled(self, name: str, cause: str, wait: float) -> _Endpoint:
        endpoint, now = self._endpoints[name], clock.now()
        endpoint.cause, endpoint.held_until = cause, max(endpoint.held_until, now + wait)
        if endpoint.troubled_since is None:
            endpoint.troubled_since = now
        return endpoint

    def _remind(self, name: str, endpoint: _Endpoint, wait: float, patience: float) -> None:
        if endpoint.troubled_since is None:
            return
        waited = clock.now() - endpoint.troubled_since
        reminder = endpoint.reminder = endpoint.reminder or clock.Reminder(self._say)
        if not endpoint.probe_seconds and waited + wait < QUIET_SECONDS:
            reminder.remind(f"{name} between calls, to stay within its rate limit", endpoint.cause)
        elif reminder.remind(name, endpoint.cause, waited, patience):
            endpoint.outage_announced = bool(endpoint.probe_seconds)
