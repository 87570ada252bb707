"""Run recorder and its peers side by side, and print a Markdown table."""

import argparse
import sys
import time
import traceback

from .harness import Options, Row, report, suites


def main() -> int:
    """Return 1 if a case raised. A missed target is a result, and returns 0."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a suite, case or suite/case")
    parser.add_argument("--quick", action="store_true", help="a smoke test on a tenth of the work")
    parser.add_argument("--only-ours", action="store_true", help="skip the peer")
    parser.add_argument("--list", action="store_true", help="print the suites and their cases")
    args = parser.parse_args()
    try:
        selected = suites.select(args.names)
    except LookupError as error:
        parser.error(str(error))

    if args.list:
        for suite, cases in selected.items():
            print(f"{suite}: {' '.join(cases)}")
        return 0

    options = Options(quick=args.quick, only_ours=args.only_ours)
    rows: list[Row] = []
    failed: list[str] = []
    for suite, cases in selected.items():
        results = {case: _run(suite, case, options) for case in cases}
        failed += [f"{suite}/{case}" for case, result in results.items() if result is None]
        finished = {case: result for case, result in results.items() if result is not None}
        rows += suites.with_summary(suite, finished)
    print(report.render(rows, options, failed))
    return 1 if failed else 0


def _run(suite: str, case: str, options: Options) -> list[Row] | None:
    print(f"{suite}/{case} ... ", end="", file=sys.stderr, flush=True)
    start = time.perf_counter()
    try:
        rows = suites.run(suite, case, options)
    except Exception:
        traceback.print_exc()
        return None
    print(f"{time.perf_counter() - start:.0f} s", file=sys.stderr)
    return rows


if __name__ == "__main__":
    sys.exit(main())
