"""Show where the default fit of the reference run spends its time, as a Markdown table.

python benchmarks/stages.py
"""

import contextlib
import io
import sys
import tempfile
from importlib import import_module
from time import perf_counter

STAGES = {
    "Reading": ("read_columns",),
    "Noise model and fit": ("fit_run",),
    "Timing and design checks": ("take_sample", "scan_run", "check_timing", "check_runs"),
}


def timed(function, seconds: dict[str, float], stage: str):
    def wrapper(*arguments):
        start = perf_counter()
        result = function(*arguments)
        seconds[stage] += perf_counter() - start
        return result

    return wrapper


def main() -> None:
    start = perf_counter()
    import_module("glmfmri.cli.fit")  # before anything else loads numpy
    seconds = {"Imports": perf_counter() - start} | dict.fromkeys(STAGES, 0.0)

    from first_level import Bench
    from harness import OUT, table
    from reference_run import DEFAULT_CACHE, REFERENCE

    module = sys.modules["glmfmri.analyses.fit.fit"]
    for stage, names in STAGES.items():
        for name in names:
            setattr(module, name, timed(getattr(module, name), seconds, stage))
    command = Bench(REFERENCE, DEFAULT_CACHE, 1, False).fit()[3:]
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        start = perf_counter()
        if sys.modules["glmfmri.cli"].main([out if word == OUT else str(word) for word in command]):
            raise SystemExit("The fit failed.")
        rest = perf_counter() - start - sum(seconds[stage] for stage in STAGES)
    seconds["Designs, contrasts, thresholds and writing"] = rest
    print(table(["Stage", "Time"], [[stage, f"{time:.2f} s"] for stage, time in seconds.items()]))


if __name__ == "__main__":
    main()
