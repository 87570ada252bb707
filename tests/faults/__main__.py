"""Put the store through kills, power cuts, damage, fuzzing and a crowd, and print the counts."""

import argparse
import importlib
import sys
import tempfile
import warnings
from pathlib import Path

PARTS = "kills", "job_kills", "power", "interrupts", "disks", "damage", "fuzz", "crowd"


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="the size that `make test` runs")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    sys.path.insert(0, str(Path(__file__).parents[1]))
    warnings.filterwarnings("error", ".*left unsealed")
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="recorder-faults-") as folder:
            run = importlib.import_module(f"faults.{part}").run
            counts = run(Path(folder), options.quick, options.seed)
        for what, count in counts.items():
            print(f"{part:<11}{count:>9,}  {what}", flush=True)


main()
