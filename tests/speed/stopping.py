"""How many attempts `--bench-stop-early` needs, and how often its verdict is wrong, on seeded lists of results."""

import heapq
import math
import random
import statistics

from pytest_agentbench.core.records import Key, Result
from pytest_agentbench.report.settling import GateTest, Outcomes, Race
from tests.speed.grounding import serving
from tests.speed.measuring import PYTEST, measured
from tests.support.servers import make_grounding_data

ORDERS, TRIALS, ALLOWANCE = 400, 2000, 0.05
PASS = Result("s", "t", 1, "PASSED", correct=True)
FAILURE = Result("s", "t", 1, "FAILED", "agent")
ERROR = Result("s", "t", 1, "RUN_ERROR", "infra")
# The share of the attempts that the method's plain form needs, by the threshold's distance in points.
GATES = {
    (510, 0.74): {2: 0.84, 5: 0.53, 10: 0.24, 20: 0.08},
    (1581, 0.64): {2: 0.67, 5: 0.31, 10: 0.11, 20: 0.03},
    (232, 0.5): {5: 0.70, 10: 0.39, 20: 0.17},
    (696, 0.5): {5: 0.44, 10: 0.21, 20: 0.06},
}
PAIRS = {(510, 12, 23): 0.17, (510, 3, 10): 0.50, (1581, 14, 26): 0.06, (1581, 1, 18): 0.80}  # size, apart, differing
BEST_OF_TEN = {232: 0.49, 696: 0.31}


def exactly(size, rate):
    return [index < round(size * rate) for index in range(size)]


def difficulties(size, chance):
    return [chance.gauss(0, 2.4) for _ in range(size)]


def played(tasks, ability, chance):
    return [chance.random() < 1 / (1 + math.exp(difficulty - ability)) for difficulty in tasks]


def shuffled_keys(size, chance):
    return [Key("s", str(index), 1) for index in chance.sample(range(size), size)]


def finishing(order, passes, workers, failure_seconds):
    """Yield each attempt as it ends on one of the workers, with the number that have started by then."""
    running, now = [], 0.0
    for started, key in enumerate([*order, *[None] * workers]):
        if len(running) == workers or (running and not key):
            now, ended = heapq.heappop(running)
            yield ended, min(started, len(order))
        if key:
            heapq.heappush(running, (now + (1 if passes[int(key.task)] else failure_seconds), key))


def gate(passes, threshold, chance, *, earlier=(), workers=1, failure_seconds=1, errors=0.0):
    """Play one run. Returns its verdict, or None if it never settles, and the share of the attempts that it started."""
    order, results = shuffled_keys(len(passes), chance), {}
    test = GateTest(Outcomes(order, results, {str(index): float(one) for index, one in enumerate(earlier)}), threshold)
    for key, started in finishing(order, passes, workers, failure_seconds):
        results[key] = ERROR if chance.random() < errors else PASS if passes[int(key.task)] else FAILURE
        if (verdict := test.verdict()) is not None:
            return verdict, started / len(passes)
    return None, 1.0


def race(variants, chance):
    """Play one experiment. Returns the variants that were dropped, and the share of the attempts that ran."""
    order, results = shuffled_keys(len(variants[0]), chance), [{} for _ in variants]
    played_race = Race({str(index): Outcomes(order, its_results, {}) for index, its_results in enumerate(results)})
    for key in order:
        for index, passes in enumerate(variants):
            if str(index) not in played_race.behind and not played_race.is_over:
                results[index][key] = PASS if passes[int(key.task)] else FAILURE
                played_race.advance(str(index))
    return set(map(int, played_race.behind)), sum(map(len, results)) / (len(variants) * len(order))


def ten_variants(size, chance):
    tasks = difficulties(size, chance)
    return [played(tasks, -1 + 2 * index / 9, chance) for index in range(10)]


def wrong_gates(trials, chance, size=232, **conditions):
    """The share of wrong verdicts, with the threshold on the true score and just above it in turn."""
    passes, wrong = exactly(size, 0.5), 0
    earlier = [one if chance.random() < 0.8 else not one for one in passes] if conditions.pop("predicted", 0) else ()
    for trial in range(trials):
        reaches = bool(trial % 2)
        verdict, _ = gate(passes, 0.5 if reaches else 0.502, chance, earlier=earlier, **conditions)
        wrong += verdict is (not reaches)
    return wrong / trials


def wrong_races(trials, chance, size=232):
    """The share of trials that drop the best of ten variants, when each rival has only one pass fewer."""
    best = exactly(size, 0.5)
    rivals = [chance.sample(exactly(size, 0.5 - 1 / size), size) for _ in range(9)]
    return sum(0 in race([best, *rivals], chance)[0] for _ in range(trials)) / trials


def saving_rows(_folder, _repeats):
    chance = random.Random(0)
    for (size, rate), reference in GATES.items():
        passes = exactly(size, rate)
        earlier = [one if chance.random() < 0.85 else not one for one in passes]
        for points, share in reference.items():
            for label, known in (("", ()), (", with an earlier run that agrees on 85%", earlier)):
                by_side = [
                    statistics.fmean(
                        gate(passes, rate + sign * points / 100, chance, earlier=known)[1] for _ in range(ORDERS)
                    )
                    for sign in (-1, 1)
                ]
                work = f"{size} attempts at {rate:.0%}, {points} points away on the worse side{label}"
                yield work, max(by_side), None, share if known else share + ALLOWANCE
    for (size, apart, differing), share in PAIRS.items():
        wins, losses = round(size * (differing + apart) / 200), round(size * (differing - apart) / 200)
        one = [True] * wins + [False] * losses + exactly(size - wins - losses, 0.7)
        other = [not passed for passed in one[: wins + losses]] + one[wins + losses :]
        used = statistics.fmean(race([one, other], chance)[1] for _ in range(ORDERS))
        yield f"Two models on {size}, {apart} points apart, differing on {differing}%", used, None, share + ALLOWANCE
    for size, share in BEST_OF_TEN.items():
        used = statistics.fmean(race(ten_variants(size, chance), chance)[1] for _ in range(100))
        yield f"The best of ten variants, {size} attempts each", used, None, share + ALLOWANCE


def risk_rows(_folder, _repeats):
    chance, limit = random.Random(0), 0.05 + 2 * math.sqrt(0.05 * 0.95 / TRIALS)
    conditions = {
        "one at a time": {},
        "with an earlier run": {"predicted": True},
        "8 workers, failures ten times as long": {"workers": 8, "failure_seconds": 10},
        "the same with 2% infra errors": {"workers": 8, "failure_seconds": 10, "errors": 0.02},
    }
    for label, given in conditions.items():
        yield f"Wrong verdicts in {TRIALS} trials: {label}", wrong_gates(TRIALS, chance, **given), None, limit
    yield f"The best of ten dropped, in {TRIALS} trials", wrong_races(TRIALS, chance), None, limit


def real_rows(folder, repeats):
    """Real runs of the rig's 564 records, which score 75%. Each has a new random order, so these figures vary."""
    make_grounding_data(data := folder / "data", "--images", 48)
    for parallel in ("--bench-concurrency=16", "-n4"):
        shares = []
        for run, threshold in enumerate((65, 85) * 4 * repeats):
            with serving(data) as server:
                options = (
                    f"--bench-data={data}",
                    "--bench-param=agent_profile=qwen3vl",
                    f"--bench-out={folder}/{parallel}{run}",
                )
                gates = f"--bench-fail-under={threshold}", "--bench-stop-early"
                measured(*PYTEST, "--bench=osworld-g", *server.flags, *options, *gates, parallel, expect=(0, 1))
                shares.append(server.stats()["requests"] / 564)
        yield (
            f"Share of the calls, 10 points away, mean of {len(shares)} runs, {parallel}",
            statistics.fmean(shares),
            None,
            0.3,
        )
