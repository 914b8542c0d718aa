"""Time designs with many contrasts or many censored volumes, and print a Markdown table.

    python benchmarks/long_designs.py [--repeats N] [--release PYTHON]

Times are those of importing the library and then fitting 5,000 series and testing the contrasts.
`--release` is the Python of another installed glmfmri. nilearn is given our design, without its
censored rows, and fits AR(1) noise, which is what the data have.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import as_released, conditions, measure, python, report_seconds, table

SERIES, TR = 5000, 1.0
# Volumes, conditions, contrasts and the share censored.
JOBS = {
    "200 conditions, 50 contrasts": (1200, 200, 50, 0.0),
    "200 conditions, 200 contrasts": (1200, 200, 200, 0.0),
    "4,000 volumes": (4000, 4, 3, 0.0),
    "4,000 volumes, a fifth censored": (4000, 4, 3, 0.2),
}


def run_job(name: str, side: str, out: Path) -> None:
    start = time.perf_counter()
    import glmfmri as gf
    from glmfmri.datasets.noise import simulate_noise

    volumes, count, contrasts, censored = JOBS[name]
    rng, imported = np.random.default_rng(0), time.perf_counter()
    onsets = np.arange(4, volumes * TR - 20, 2.9)
    labels = rng.permutation([f"c{k % count}" for k in range(len(onsets))])
    events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": labels})
    data = 1000 + simulate_noise("ar1", volumes, SERIES, TR, rng, rho=0.4)
    censor = rng.random(volumes) < censored
    warnings.simplefilter("ignore")
    start += time.perf_counter() - imported
    if side == "nilearn":
        design = gf.design_matrix(events, TR * np.arange(volumes)).frame[~censor]
        start = time.perf_counter()
        z = by_nilearn(data[~censor], design, contrasts)
    else:
        fit = gf.fit_glm(gf.Run(data, events, tr=TR, censor=censor))
        z = [fit.contrast(f"c{k}").z for k in range(contrasts)]
    report_seconds(time.perf_counter() - start)
    np.save(out, z)


def by_nilearn(data: np.ndarray, design: pd.DataFrame, contrasts: int) -> list[np.ndarray]:
    from nilearn.glm import compute_contrast
    from nilearn.glm.first_level import run_glm

    fit = run_glm(data, design.to_numpy())
    weights = (1.0 * (design.columns == f"c{k}") for k in range(contrasts))
    return [compute_contrast(*fit, row, "t").z_score() for row in weights]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--release")
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        run_job(*options.job[:2], Path(options.job[2]))
        return
    rows, sides = [], ["glmfmri", "nilearn", *(["release"] if options.release else [])]
    with tempfile.TemporaryDirectory() as scratch:
        maps = {side: Path(scratch, f"{side}.npy") for side in sides}
        for name in JOBS:
            commands = {side: python(__file__, "--job", name, side, maps[side]) for side in sides}
            if options.release:
                commands["release"] = as_released(options.release, commands["release"])
            for side, found in measure(commands, options.repeats).items():
                ours, z = (np.load(maps[each]).ravel() for each in ("glmfmri", side))
                alike = f"r = {np.corrcoef(ours, z)[0, 1]:.5f}; within {np.abs(ours - z).max():.1g}"
                rows.append([name, side, found.time_text, alike])
    header = ["Job", "Program", "Time", "z beside ours"]
    print(table(header, rows), conditions(options.repeats), sep="\n\n")


if __name__ == "__main__":
    main()
