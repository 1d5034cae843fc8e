import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from .runner import ESTATES, search


def share(estate, args, part):
    def choose(names):
        return [name for name in names if any(text in name for text in args.only)][part :: args.jobs]

    count, failed, shown = 0, 0, set()
    for result in search(estate, choose, lambda _: not args.one_leader):
        count, failed = count + 1, failed + bool(result.violations)
        for check, what in result.violations.items():
            if (finding := (result.case.partition(", new leader")[0], check)) not in shown:
                shown.add(finding)
                print(f"{estate}: {result.case}: check {check}: {what}", flush=True)
    return count, failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.search")
    parser.add_argument("--estate", choices=list(ESTATES), nargs="+", default=list(ESTATES))
    parser.add_argument("--only", nargs="+", default=[""], help="the mistakes with such text in their names")
    parser.add_argument("--one-leader", action="store_true", help="leave out the changes of leader")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args, any_failed = parser.parse_args(), False
    for estate in args.estate:
        began, used = time.monotonic(), sum(os.times()[:4])
        with ProcessPoolExecutor(args.jobs) as pool:
            parts = [pool.submit(share, estate, args, part) for part in range(args.jobs)]
            count, failed = map(sum, zip(*(part.result() for part in parts), strict=True))
        cost = f"{time.monotonic() - began:.0f} s, {sum(os.times()[:4]) - used:.0f} s of CPU"
        print(f"{estate}: {count} cases, {failed} failed, {cost}", flush=True)
        any_failed |= bool(failed)
    return any_failed


if __name__ == "__main__":
    sys.exit(main())
