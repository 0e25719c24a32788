import argparse
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.campaign.phones import DEVICE_FAULTS
from tests.campaign.places import PLACES
from tests.campaign.plans import trouble_of
from tests.campaign.service import MODEL_FAULTS
from tests.campaign.suites import SUITES
from tests.campaign.trial import Trial, can_mount


def options():
    parser = argparse.ArgumentParser(
        description="Seeded runs under faults. Exits 1 if one breaks a promise.",
        epilog="After Ctrl-C or SIGTERM it finishes the runs that have begun, and prints their tally.",
    )
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count() * 3, help="runs at once")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="begin no run after this long")
    parser.add_argument("--suite", action="append", choices=SUITES, help="leave out the seeds of other suites")
    parser.add_argument("--place", action="append", choices=PLACES, help="for containers; by default, all at hand")
    return parser.parse_args()


def main():
    args, folder, started = options(), Path(tempfile.mkdtemp(prefix="campaign-")), time.monotonic()
    places = {name: PLACES[name] for name in args.place or PLACES if PLACES[name].is_at_hand}
    troubles = [trouble_of(seed, places) for seed in range(args.first_seed, args.first_seed + args.runs)]
    troubles, has_mount = [t for t in troubles if t.suite in (args.suite or SUITES)], can_mount(folder)
    possible = [t for t in troubles if (places or not SUITES[t.suite].has_containers) and (has_mount or not t.disk_kib)]
    stopped, records = threading.Event(), {}
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())

    def run_in_time(trouble):
        if not stopped.is_set() and time.monotonic() - started < 60 * args.minutes:
            records[trouble] = run(trouble, folder / str(trouble.seed))

    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(run_in_time, possible))
    skipped, minutes = len(troubles) - len(possible), (time.monotonic() - started) / 60
    print(f"\n{len(records)} runs in {minutes:.1f} min; {skipped} skipped, {len(possible) - len(records)} not begun\n")
    tally(records)
    if all(records.values()):
        shutil.rmtree(folder)
    return int(not all(records.values()))


def run(trouble, folder):
    started = time.monotonic()
    try:
        record = Trial(trouble, folder).run()
    except Exception:
        print(f"seed {trouble.seed} FAILED, see {folder}: {trouble}\n{traceback.format_exc()}", flush=True)
        return None
    what = ", ".join(filter(None, [trouble.suite, trouble.place, *trouble.features]))
    story = f"{', '.join(sorted(record.landed))}: {' -> '.join(record.states)}"
    print(f"seed {trouble.seed}, {time.monotonic() - started:.0f} s: {what}; {story}", flush=True)
    shutil.rmtree(folder)
    return record


def tally(records):
    """A run that broke a promise has no record."""
    kept = list(filter(None, records.values()))
    landed, of_models = [name for record in kept for name in record.landed], {*MODEL_FAULTS, "key revoked"}
    rows = {
        "Suites": [trouble.suite for trouble in records],
        "Containers on": [trouble.place for trouble in records if trouble.place],
        "With": [name for trouble in records for name in trouble.features],
        "Model faults": [name for name in landed if name in of_models],
        "Device faults": [name for name in landed if name in DEVICE_FAULTS],
        "Other blows": [name for name in landed if name not in {*of_models, *DEVICE_FAULTS}],
        "After the faults": [record.states[-2] for record in kept],
        "After resuming, or starting again": [record.states[-1] for record in kept],
    }
    print("| | Runs |\n|---|---|")
    for title, names in rows.items():
        print(f"| {title} | {', '.join(f'{name} ({count})' for name, count in Counter(names).most_common())} |")
    print(f"| Runs that left an image for `cleanup --kept` | {sum(record.has_left_image for record in kept)} |")
    failed = sorted(trouble.seed for trouble, record in records.items() if not record)
    print(f"| Runs that failed a check | {len(failed)}{f', with the seeds {failed}' if failed else ''} |")


sys.exit(main())
