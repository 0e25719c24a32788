import argparse
import contextlib
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.campaign.plans import trouble_of
from tests.campaign.suites import make_suites
from tests.campaign.trial import Trial, can_mount
from tests.support.docker import Docker


def main():
    parser = argparse.ArgumentParser(description="Seeded runs under faults. Exits 1 if one breaks a promise.")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count() * 2)
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="campaign-"))
    suites = make_suites(folder)
    sizes = {name: suite.tasks for name, suite in suites.items()}
    troubles = [trouble_of(seed, sizes) for seed in range(args.first_seed, args.first_seed + args.runs)]
    has_docker, has_mount = "AGENTBENCH_TEST_IMAGE" in os.environ, can_mount(folder)
    possible = [t for t in troubles if (has_docker or t.suite != "containers") and (has_mount or not t.disk_kib)]
    with ThreadPoolExecutor(args.jobs) as pool:
        records = list(pool.map(lambda trouble: run(trouble, suites[trouble.suite], folder), possible))
    kept = [record for record in records if record]
    show("Runs", Counter(trouble.suite for trouble in possible) | Counter(skipped=len(troubles) - len(possible)))
    show("Runs with each fault", Counter(name for trouble in possible for name in trouble.names))
    show("Blows that landed", Counter(kind for record in kept for kind in record.landed))
    show("After the faults", Counter(record.states[-2] for record in kept))
    show("After resuming", Counter(record.states[-1] for record in kept))
    print(f"Broken promises: {len(records) - len(kept)}")
    if len(kept) == len(records):
        shutil.rmtree(folder)
    return int(len(kept) < len(records))


def run(trouble, suite, folder):
    place = folder / str(trouble.seed)
    with contextlib.closing(Docker()) if trouble.suite == "containers" else contextlib.nullcontext() as docker:
        try:
            record = Trial(trouble, suite, place, docker).run()
        except Exception:
            print(f"seed {trouble.seed} FAILED, see {place}: {trouble}\n{traceback.format_exc()}", flush=True)
            return None
    print(
        f"seed {trouble.seed}: {trouble.suite}; {', '.join(sorted(trouble.names))}: {' -> '.join(record.states)}",
        flush=True,
    )
    shutil.rmtree(place)
    return record


def show(title, counts):
    print(f"{title}: {', '.join(f'{name} {count}' for name, count in sorted(counts.items()))}")


sys.exit(main())
