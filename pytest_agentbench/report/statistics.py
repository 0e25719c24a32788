"""Estimates and 95% intervals for one run, and the test of a difference between two runs, paired by task.

docs/reference/statistics.md explains the methods.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Z = 1.959963984540054
DRAWS = 1000
SEED = 0
MIN_STRATUM_CLUSTERS = 6
MIN_BOOTSTRAP_CLUSTERS = 30
MIN_BOOTSTRAP_EVENTS = 10
ALPHA = 0.05
DETECTABLE_ERRORS = 2.8016  # standard errors, for 80% power at ALPHA
MOST_EXACT_STEPS = 100_000
RANDOM_FLIPS = 10_000
_CELLS_AT_ONCE = 1 << 20

Interval = tuple[float, float]
K = TypeVar("K")
V = TypeVar("V")


class Tally(NamedTuple):
    """One task: its passes out of its runs."""

    passes: int
    runs: int
    cluster: Hashable
    stratum: str | None = None


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def mean(values: Iterable[float]) -> float:
    listed = list(values)
    return math.fsum(listed) / len(listed)


def percentile(values: Iterable[float], percent: int) -> float:
    """What `numpy.percentile` gives, to the last digit. That function's first call imports all of `numpy.ma`."""
    ordered = sorted(values)
    index, part = divmod((len(ordered) - 1) * (percent / 100), 1)
    low, high = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)


def pass_at_k(tally: Tally, k: int) -> float | None:
    """The chance that at least one of k runs passes. Undefined with fewer than k runs."""
    return 1 - math.comb(tally.runs - tally.passes, k) / math.comb(tally.runs, k) if tally.runs >= k else None


def pass_hat_k(tally: Tally, k: int) -> float | None:
    """The chance that all of k runs pass."""
    return math.comb(tally.passes, k) / math.comb(tally.runs, k) if tally.runs >= k else None


def cluster_sums(values: Iterable[tuple[Hashable, float]]) -> list[tuple[float, int]]:
    """Each cluster's sum and size."""
    return [(math.fsum(group), len(group)) for group in grouped(values).values()]


def padded_moments(clusters: Sequence[tuple[float, int]], low: float) -> tuple[float, float]:
    """The mean and its variance, after adding an average-sized cluster at each extreme: `low` and 1."""
    size = sum(members for _, members in clusters) / len(clusters)
    padded = [*clusters, (low * size, size), (size, size)]
    weight = size * len(padded)
    centre = math.fsum(total for total, _ in padded) / weight
    return centre, math.fsum((total - members * centre) ** 2 for total, members in padded) / weight**2


def effective_size(clusters: Sequence[tuple[float, int]]) -> float:
    """The number of independent tasks that would give the same variance as these clusters."""
    centre, variance = padded_moments(clusters, 0)
    return centre * (1 - centre) / variance * len(clusters) / (len(clusters) + 2)


def wilson(clusters: Sequence[tuple[float, int]]) -> Interval | None:
    """Wilson's interval for a rate, adjusted for clusters of (score sum, count). One cluster is too few: None."""
    if len(clusters) < 2:
        return None
    n = effective_size(clusters)
    p = math.fsum(total for total, _ in clusters) / sum(members for _, members in clusters)
    centre, reach = p + Z**2 / (2 * n), Z * math.sqrt(max(p * (1 - p), 0) / n + Z**2 / (4 * n**2))
    low, high = (centre - reach) / (1 + Z**2 / n), (centre + reach) / (1 + Z**2 / n)
    return (max(low, 0.0) if p > 0 else 0.0), (min(high, 1.0) if p < 1 else 1.0)


def strata_of(tallies: Sequence[Tally]) -> list[list[Tally]]:
    """The suite's strata if each is large enough and none splits a cluster, else one that holds everything."""
    strata = grouped((tally.stratum or "", tally) for tally in tallies)
    sizes = [len({tally.cluster for tally in stratum}) for stratum in strata.values()]
    usable = min(sizes) >= MIN_STRATUM_CLUSTERS and sum(sizes) == len({tally.cluster for tally in tallies})
    return [strata[name] for name in sorted(strata)] if usable else [list(tallies)]


def bootstrap_draws(strata: Sequence[Sequence[Tally]]) -> NDArray[np.float64]:
    """pass@1 of each resample: clusters within each stratum, then the runs of each task drawn."""
    generator = np.random.default_rng(SEED)
    tasks = sum(map(len, strata))
    return np.asarray(sum(_resample(stratum, generator) * len(stratum) / tasks for stratum in strata))


def _resample(tallies: Sequence[Tally], generator: np.random.Generator) -> NDArray[np.float64]:
    """Draw the resamples of one stratum.

    Equal clusters, and equal tasks, are drawn together. Sorting them makes the order of the input irrelevant.
    """
    members = grouped((tally.cluster, (tally.passes, tally.runs)) for tally in tallies)
    shapes = sorted(Counter(tuple(sorted(cluster)) for cluster in members.values()).items())
    kinds = {kind: index for index, kind in enumerate(sorted({kind for shape, _ in shapes for kind in shape}))}
    contents = np.zeros((len(shapes), len(kinds)))
    for row, (shape, _) in enumerate(shapes):
        for kind in shape:
            contents[row, kinds[kind]] += 1
    passes, runs = np.array(list(kinds)).T
    shares = np.array([copies for _, copies in shapes]) / len(members)
    step = max(_CELLS_AT_ONCE // len(shapes), 1)
    batches = (generator.multinomial(len(members), shares, min(step, DRAWS - done)) for done in range(0, DRAWS, step))
    drawn = np.concatenate([batch @ contents for batch in batches]).astype(np.int64)
    return np.asarray((generator.binomial(drawn * runs, passes / runs) / runs).sum(axis=1) / drawn.sum(axis=1))


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None
    method: str
    bootstrap: Interval | None
    stratified: bool
    clusters: int


def estimate(tallies: Sequence[Tally]) -> Estimate:
    """pass@1 with the bootstrap interval where that covers well, and Wilson's elsewhere."""
    clusters = cluster_sums((tally.cluster, tally.passes / tally.runs) for tally in tallies)
    solved = math.fsum(tally.passes / tally.runs for tally in tallies)
    value = solved / len(tallies)
    if len(clusters) < 2:
        return Estimate(value, None, "none", None, False, len(clusters))
    strata = strata_of(tallies)
    draws = np.sort(bootstrap_draws(strata))
    bootstrap = round(float(draws[DRAWS // 40]), 12), round(float(draws[-1 - DRAWS // 40]), 12)
    enough = len(clusters) >= MIN_BOOTSTRAP_CLUSTERS and min(solved, len(tallies) - solved) >= MIN_BOOTSTRAP_EVENTS
    if enough and bootstrap[0] < bootstrap[1]:
        return Estimate(value, bootstrap, "bootstrap", bootstrap, len(strata) > 1, len(clusters))
    return Estimate(value, wilson(clusters), "wilson", bootstrap, len(strata) > 1, len(clusters))


# The difference between two runs


@dataclass(frozen=True)
class Difference:
    value: float
    interval: Interval | None
    p_value: float
    detectable: float | None
    clusters: int


def difference(changes: Sequence[tuple[Hashable, Fraction]]) -> Difference:
    """Estimate the difference from each task's cluster and change in pass rate. Fractions keep ties exact."""
    changed = grouped((cluster, change) for cluster, change in changes if change)
    totals = [sum(group, Fraction()) for group in changed.values()]
    value, p_value = float(sum(totals) / len(changes)), sign_flip(totals)
    clusters = cluster_sums((cluster, float(change)) for cluster, change in changes)
    if len(clusters) < 2:
        return Difference(value, None, p_value, None, len(clusters))
    centre, variance = padded_moments(clusters, -1)
    error = math.sqrt(variance)
    interval = max(centre - Z * error, -1.0), min(centre + Z * error, 1.0)
    return Difference(value, interval, p_value, DETECTABLE_ERRORS * error, len(clusters))


def clusters_needed(tests: int = 1) -> int:
    """The fewest clusters with which one of this many tests can be significant. p is at least 2 / 2**clusters."""
    return math.ceil(math.log2(2 * tests / ALPHA))


def sign_flip(totals: Iterable[Fraction]) -> float:
    """The sign-flip test's p-value: the chance that random signs give a sum at least as far from zero."""
    changed = [total for total in totals if total]
    observed = abs(sum(changed, Fraction()))
    if not observed:
        return 1.0
    sizes = Counter(map(abs, changed))
    unit = Fraction(math.gcd(*(s.numerator for s in sizes)), math.lcm(*(s.denominator for s in sizes)))
    steps = {int(size / unit): copies for size, copies in sizes.items()}
    if sum(size * copies for size, copies in steps.items()) > MOST_EXACT_STEPS:
        return _by_random_flips(sizes, float(observed))
    chances = _subset_sums(steps)
    sums = 2 * np.arange(len(chances)) - (len(chances) - 1)
    return min(float(chances[np.abs(sums) >= int(observed / unit)].sum()), 1.0)


def _subset_sums(steps: dict[int, int]) -> NDArray[np.float64]:
    """The chance of each total, when every step is taken or left on the toss of a coin."""
    chances = np.ones(1)
    for size, copies in sorted(steps.items()):
        heads, wider = _coin_tosses(copies), np.zeros(len(chances) + size * copies)
        for offset in range(min(size, len(chances))):
            wider[offset::size] = np.convolve(chances[offset::size], heads)
        chances = wider
    return chances


def _coin_tosses(tosses: int) -> NDArray[np.float64]:
    counts = np.arange(1, tosses + 1)
    logs = np.concatenate([[0], np.cumsum(np.log((tosses - counts + 1) / counts))])
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())


def _by_random_flips(sizes: Counter[Fraction], observed: float) -> float:
    generator = np.random.default_rng(SEED)
    sums = np.zeros(RANDOM_FLIPS)
    for size, copies in sorted(sizes.items()):
        sums += float(size) * (2 * generator.binomial(copies, 0.5, RANDOM_FLIPS) - copies)
    return (1 + int((np.abs(sums) >= observed - 1e-9).sum())) / (RANDOM_FLIPS + 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false alarm among them is at most the level they are tested at."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted
