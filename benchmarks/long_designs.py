"""Time designs with many contrasts or many censored volumes, and print a Markdown table.

    python benchmarks/long_designs.py [--repeats N] [--release PYTHON]

Times are the CPU seconds of a whole process that fits 5,000 series and tests the contrasts, less
those of making the data. `--release` is the Python of another installed glmfmri, which is timed
too, and whose z maps are compared.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import conditions, measure, report_seconds, table

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise

SERIES, TR = 5000, 1.0
# Volumes, conditions, contrasts and the share censored.
JOBS = {
    "200 conditions, 50 contrasts": (1200, 200, 50, 0.0),
    "200 conditions, 200 contrasts": (1200, 200, 200, 0.0),
    "4,000 volumes": (4000, 4, 3, 0.0),
    "4,000 volumes, a fifth censored": (4000, 4, 3, 0.2),
}


def run_job(name: str, out: Path) -> None:
    volumes, count, contrasts, censored = JOBS[name]
    rng, start = np.random.default_rng(0), time.process_time()
    onsets = np.arange(4, volumes * TR - 20, 2.9)
    labels = rng.permutation([f"c{k % count}" for k in range(len(onsets))])
    events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": labels})
    data = 1000 + simulate_noise("ar1", volumes, SERIES, TR, rng, rho=0.4)
    censor = rng.random(volumes) < censored
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    making = time.process_time() - start
    fit = gf.fit_glm(gf.Run(data, events, tr=TR, censor=censor))
    z = [fit.contrast(f"c{k}").z for k in range(contrasts)]
    report_seconds(time.process_time() - making)
    np.save(out, z)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--release")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        run_job(options.job[0], Path(options.job[1]))
        return
    sides = {"now": [sys.executable]}
    header, rows = ["Job", "glmfmri"], []
    if options.release:
        sides["release"] = ["env", "-u", "PYTHONPATH", options.release]
        header += ["The release", "Times faster", "Largest difference in z"]
    with tempfile.TemporaryDirectory() as scratch:
        maps = {side: Path(scratch, f"{side}.npy") for side in sides}
        for name in JOBS:
            commands = {side: [*sides[side], __file__, "--job", name, maps[side]] for side in sides}
            now, *release = measure(commands, options.repeats).values()
            rows.append([name, now.time_text])
            for old in release:
                difference = np.abs(np.load(maps["now"]) - np.load(maps["release"])).max()
                rows[-1] += [old.time_text, f"{old.seconds / now.seconds:.1f}", f"{difference:.0e}"]
    print(table(header, rows), conditions(options.repeats), sep="\n\n")


if __name__ == "__main__":
    main()
