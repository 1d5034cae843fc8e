import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from .runner import ESTATES, search


def share(service, args, part):
    def choose(names):
        return [name for name in names if args.only in name][part :: args.jobs]

    count = failed = 0
    for result in search(service, choose, lambda writes: range(1, 1 if args.one_leader else writes + 1)):
        count, failed = count + 1, failed + bool(result.violations)
        for check, what in result.violations.items():
            print(f"{service}: {result.case}: check {check}: {what}", flush=True)
    return count, failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.search")
    parser.add_argument("--service", choices=list(ESTATES), action="append")
    parser.add_argument("--only", default="", help="the mistakes with this text in their names")
    parser.add_argument("--one-leader", action="store_true", help="leave out the changes of leader")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args, any_failed = parser.parse_args(), False
    for service in args.service or ESTATES:
        began = time.monotonic()
        with ProcessPoolExecutor(args.jobs) as pool:
            parts = [pool.submit(share, service, args, part) for part in range(args.jobs)]
            count, failed = map(sum, zip(*(part.result() for part in parts), strict=True))
        print(f"{service}: {count} cases, {failed} failed, {time.monotonic() - began:.0f} s", flush=True)
        any_failed |= bool(failed)
    return any_failed


if __name__ == "__main__":
    sys.exit(main())
