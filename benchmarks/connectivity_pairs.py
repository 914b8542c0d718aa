"""Time a PPI between all pairs of 360 parcels, and the saving of beta series of eight regions.

python benchmarks/connectivity_pairs.py [--repeats 3] [--parcels 360] [--voxel-mm 2]

Both run in this process, as from Python. The PPI is compared with a seed at a time.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from harness import conditions, table
from nibabel import cifti2
from reference_run import Recipe, build
from scipy.signal import lfilter

import glmfmri as gf

RUNS, VOLUMES, TR, SINGLE_SEEDS = 2, 400, 0.72, 5


def timed(work: Callable[[], Any], repeats: int) -> tuple[Any, float, float]:
    """The result of `work`, and its median seconds on the clock and of CPU."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter(), time.process_time()
        result = work()
        times.append(np.subtract((time.perf_counter(), time.process_time()), start))
    return result, *np.median(times, axis=0)


def parcellated_runs(count: int) -> list[gf.Run]:
    """Autocorrelated series in seven networks, with blocks of two conditions and 12 confounds."""
    rng, vertices = (
        np.random.default_rng(0),
        cifti2.BrainModelAxis.from_surface(range(count), count, "CortexLeft"),
    )
    parcels = cifti2.ParcelsAxis.from_brain_models([(f"p{k}", vertices[[k]]) for k in range(count)])
    events = pd.DataFrame(
        {"onset": range(10, 260, 32), "duration": 16, "trial_type": [*"abbaabab"]}
    )
    runs = []
    for _ in range(RUNS):
        shared = lfilter([1], [1, -0.8], rng.normal(size=(VOLUMES, 7)), axis=0)
        own = lfilter([1], [1, -0.4], rng.normal(size=(VOLUMES, count)), axis=0)
        data = 200 + own + shared[:, np.arange(count) % 7] / 2
        image = nib.Cifti2Image(data, (cifti2.SeriesAxis(0, TR, VOLUMES), parcels))
        runs.append(
            gf.Run(image, events, pd.DataFrame(rng.normal(size=(VOLUMES, 12))).add_prefix("c"))
        )
    return runs


def pairs(count: int, repeats: int) -> list[list[str]]:
    runs, seeds = parcellated_runs(count), [f"p{k}" for k in range(SINGLE_SEEDS)]

    def singly() -> list[np.ndarray]:
        return [gf.fit_glm(runs, ppi=seed).contrast("a:ppi - b:ppi").effect for seed in seeds]

    singly()  # loads the modules
    effects, *each = timed(singly, repeats)
    matrix, *all_pairs = timed(lambda: gf.fit_ppi(runs, contrasts="a - b").matrix(), repeats)
    np.testing.assert_allclose(matrix.loc[seeds], effects, rtol=1e-6, atol=1e-9)
    return [
        row(f"PPI, all pairs of {count} parcels, {RUNS} runs of {VOLUMES} volumes", all_pairs),
        row(
            f"The same, a seed at a time (from {SINGLE_SEEDS})",
            np.multiply(each, count / SINGLE_SEEDS),
        ),
    ]


def series(voxel_mm: float, repeats: int) -> list[list[str]]:
    files = build(Recipe(voxel_mm=voxel_mm))
    mask, run = nib.load(files.mask), gf.Run(files.bold, files.events, files.confounds)
    voxels = np.random.default_rng(0).permutation(np.argwhere(mask.get_fdata()))[:8]
    centres = nib.affines.apply_affine(mask.affine, voxels).tolist()
    spheres = {f"s{k}": (*centre, 8) for k, centre in enumerate(centres)}

    def compute() -> gf.BetaSeries:
        result = gf.beta_series(gf.fit_trials(run, files.mask), spheres)
        for seed in spheres:
            result.contrast("face - house", seed).maps()
        return result

    def save() -> None:
        with tempfile.TemporaryDirectory() as folder:
            result.save(Path(folder), "faces=face - house", report=False)

    result, *computing = timed(compute, repeats)
    return [
        row("Beta series of eight regions: trials and maps", computing),
        row("Saving them, with thresholds and no report", timed(save, repeats)[1:]),
    ]


def row(name: str, seconds: Any) -> list[str]:
    return [name, *(f"{value:.1f} s" for value in seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--parcels", type=int, default=360)
    parser.add_argument("--voxel-mm", type=float, default=2.0)
    parser.add_argument("--only", choices=["pairs", "series"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    rows = [] if given.only == "series" else pairs(given.parcels, given.repeats)
    rows += [] if given.only == "pairs" else series(given.voxel_mm, given.repeats)
    print(table(["Job", "Time", "CPU time"], rows), conditions(given.repeats), sep="\n\n")


if __name__ == "__main__":
    main()
