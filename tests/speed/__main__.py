import argparse
import os
import platform
import tempfile
from pathlib import Path

from tests.speed import (
    busy,
    controller,
    footprint,
    gateway,
    grounding,
    overhead,
    pages,
    peers,
    phone_screenshot,
    phone_step,
    stopping,
    stored_runs,
    throttle,
    verification,
)

PARTS = {
    "grounding": grounding.rows,
    "peers": peers.rows,
    "4k": grounding.large_screenshot_rows,
    "phone": phone_step.rows,
    "screenshot": phone_screenshot.rows,
    "unused": overhead.unused_rows,
    "report": overhead.report_rows,
    "pages": pages.rows,
    "stored": stored_runs.rows,
    "throttle": throttle.rows,
    "gateway": gateway.rows,
    "busy": busy.rows,
    "controller": controller.rows,
    "footprint": footprint.rows,
    "savings": stopping.saving_rows,
    "risk": stopping.risk_rows,
    "settling": stopping.real_rows,
    "verification": verification.rows,
}

parser = argparse.ArgumentParser(description="Measure each speed target beside its floor, and print a table.")
parser.add_argument("--only", action="append", choices=PARTS)
parser.add_argument("--repeats", type=int, default=3)
args = parser.parse_args()

print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
print("| Work | Measured | Against | Ratio | Target |\n|---|---:|---:|---:|---:|")
for name in args.only or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        for work, value, against, target in PARTS[name](Path(folder), args.repeats):
            judged = value / against if against else value
            compared = f"{against:.3g} | {judged:.3g}" if against else "|"
            verdict = "" if target is None else f"{target:g}{'' if judged <= target else ' MISSED'}"
            print(f"| {work} | {value:.3g} | {compared} | {verdict} |", flush=True)
