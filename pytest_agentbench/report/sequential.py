"""Deciding whether the mean of a list is above a threshold, from as few of its values as possible.

The values lie from 0 to 1, and must come in random order. The test bets on each that it is above what the threshold
implies, and concludes once its wealth has grown to 1 / risk (Waudby-Smith and Ramdas, "Estimating means of bounded
random variables by betting", arXiv 2010.09686). It may be looked at after every value.
"""

import math
from collections.abc import Callable, Sequence

MOST_STAKED = 0.75  # of the wealth, on one value
_TOLERANCE = 1e-9  # 0.57 * 100 is just under 57
_HALVINGS = 12

ValueAt = Callable[[int], float | None]  # by position; None if it is not known yet


class MeanTest:
    """Concludes that the mean is above `threshold`. If it is not, that happens with a chance of at most `risk`.

    `guesses` has a prediction of each value, from 0 to 1, made without knowing the order. Good ones shorten the test,
    and bad ones cannot mislead it. With `or_equal`, a mean that equals the threshold counts as above it.
    """

    def __init__(self, guesses: Sequence[float], threshold: float, risk: float, *, or_equal: bool = False) -> None:
        self.seen = 0
        self._guesses, self._size, self._or_equal = guesses, len(guesses), or_equal
        self._needed = threshold * self._size  # from the values to come, for the mean to be the threshold
        self._guessed = math.fsum(guesses)  # of the values to come
        self._log_wealth, self._log_goal = 0.0, math.log(1 / risk)
        # Sums of values (x) and guesses (g). They start with one made-up value, which tempers the first bets.
        middle = self._guessed / self._size
        self._x, self._xx, self._g, self._gg, self._xg = 0.5, 0.5, middle, middle**2, middle / 2

    @property
    def has_concluded(self) -> bool:
        is_certain = self._needed < (_TOLERANCE if self._or_equal else -_TOLERANCE)
        return is_certain or self._log_wealth >= self._log_goal

    def advance(self, value_at: ValueAt) -> bool:
        """Take values until one is not known or the test concludes. Returns whether it has."""
        while not self.has_concluded and self.seen < self._size and (value := value_at(self.seen)) is not None:
            self._add(value, self._guesses[self.seen])
        return self.has_concluded

    def _add(self, value: float, guess: float) -> None:
        left = self._size - self.seen
        implied, usual_guess = max(self._needed / left, _TOLERANCE), self._guessed / left
        weight, expected, variance = self._forecast(usual_guess)
        # Taking off what the guess explains leaves the value's mean as it is, and lowers its variance.
        gain = value - weight * (guess - usual_guess) - implied
        worst_loss = implied + weight * (1 - usual_guess)
        edge = expected - implied
        # Bet for the quickest growth, but never too little to reach the goal with the values that are left.
        bet = max(edge / (variance + edge**2), math.sqrt(2 * (self._log_goal - self._log_wealth) / (variance * left)))
        self._log_wealth += math.log1p(min(bet, MOST_STAKED / worst_loss) * gain)
        self.seen += 1
        self._needed -= value
        self._guessed -= guess
        self._x, self._xx = self._x + value, self._xx + value**2
        self._g, self._gg, self._xg = self._g + guess, self._gg + guess**2, self._xg + value * guess

    def _forecast(self, usual_guess: float) -> tuple[float, float, float]:
        """Regress the values so far on their guesses. Returns the slope, and the next value's mean and variance."""
        count = self.seen + 1
        x, g = self._x / count, self._g / count
        covariance, spread = self._xg / count - x * g, self._gg / count - g**2
        weight = min(max(covariance / (spread + 0.25 / count), 0), 1)
        variance = self._xx / count - x**2 - 2 * weight * covariance + weight**2 * spread
        return weight, x + weight * (usual_guess - g), variance


def lower_bound(guesses: Sequence[float], value_at: ValueAt, risk: float) -> float:
    """The highest threshold that the known values put the mean above. It is valid whenever they were cut off."""
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if MeanTest(guesses, middle, risk).advance(value_at) else (low, middle)
    return low
