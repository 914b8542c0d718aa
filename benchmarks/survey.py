"""Time commands and public functions at a small size, and at ten times that in each dimension.

    python benchmarks/survey.py [--only PATTERN] [--limit SECONDS]

Times are CPU seconds on one thread, after a first call that imports and compiles. A ratio well
above 10 needs a reason, such as folds that grow with the runs, or pairs of conditions.
"""

import argparse
import inspect
import io
import os
import re
import signal
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from time import process_time

os.environ |= dict.fromkeys(["GLMFMRI_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

from survey_jobs import JOBS

GROWTH = 10


def seconds(job, sizes: dict[str, int], limit: float, warm_up: bool = False) -> float:
    """The time of the job's work, or infinity if it was stopped at `limit`."""
    printed = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        redirect_stdout(printed),
        redirect_stderr(printed),
    ):
        usual, tempfile.tempdir = tempfile.tempdir, folder
        try:
            work = job(**sizes)
            if warm_up:
                work()
            signal.setitimer(signal.ITIMER_VIRTUAL, limit)
            start = process_time()
            work()
            return process_time() - start
        except OutOfTime:
            return float("inf")
        except Exception as error:
            raise RuntimeError(f"{error} {printed.getvalue()[-400:]}") from error
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            tempfile.tempdir = usual


class OutOfTime(BaseException):
    """Passes through the handlers of ordinary errors."""


def stop(*_: object) -> None:
    raise OutOfTime


def row(name: str, only: str, limit: float) -> str:
    job, cells = JOBS[name], []
    small = {key: each.default for key, each in inspect.signature(job).parameters.items()}
    if not (grown := [key for key in small if re.search(only, f"{name}:{key}")]):
        return ""
    base = seconds(job, small, limit, warm_up=True)
    for key in grown:
        ratio = seconds(job, small | {key: GROWTH * small[key]}, limit) / base
        text = f"{ratio:.1f}" if ratio < float("inf") else f"over {limit / base:.0f}"
        cells.append(f"{GROWTH * small[key]:,} {key}: {text}")
    return f"| {name} | {base:.3f} s | {'; '.join(cells)} |\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a regular expression for JOB:DIMENSION")
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds for each call")
    asked, failed = parser.parse_args(), []
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, stop)
    print("| Job | Small | Times as long, with |\n| --- | --- | --- |")
    for name in JOBS:
        try:
            print(row(name, asked.only, asked.limit), end="", flush=True)
        except RuntimeError as error:
            failed.append(name)
            print(f"| {name} | Failed | {error} |", flush=True)
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
