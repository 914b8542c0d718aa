"""A crossnobis searchlight against rsatoolbox, and an encoding model against himalaya.

    python benchmarks/similarity.py [--share 1] [--only searchlight|encoding]

The peers are timed on a sample of centres or voxels, and scaled. Times are CPU seconds on one
thread, from arrays in memory. With --share under 1, glmfmri's are scaled from a part of the brain.
"""

import argparse
import os
import resource
import sys
import warnings
from time import process_time

os.environ |= dict.fromkeys(["GLMFMRI_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import nibabel as nib
import numpy as np
import pandas as pd
from harness import table

import glmfmri as gf

CENTRES, RUNS, CONDITIONS, RESIDUALS = 70_000, 8, 12, 1600
FEATURES, FOLDS, VOLUMES, VOXELS = 2000, 5, 600, 50_000
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def timed(work, *arguments, **options):
    start = process_time()
    result = work(*arguments, **options)
    return result, process_time() - start


def searchlight(share: float) -> list[list[str]]:
    import rsatoolbox
    from rsatoolbox.util.searchlight import get_searchlight_RDMs

    rng, count = np.random.default_rng(0), round(share * CENTRES)
    from_middle = np.linalg.norm(np.indices((56, 56, 56)).T - [27.1, 27.2, 27.3], axis=-1)
    mask = from_middle <= np.sort(from_middle, axis=None)[count - 1]
    count = int(mask.sum())
    labels = {
        "run": np.repeat(range(RUNS), CONDITIONS),
        "trial_type": np.tile(range(CONDITIONS), RUNS),
    }
    data, residuals = (
        rng.standard_normal((rows, count), np.float32) + rng.standard_normal((rows, 1), np.float32)
        for rows in (RUNS * CONDITIONS, RESIDUALS)
    )
    volumes = np.zeros((*mask.shape, len(data)), np.float32)
    volumes[mask] = data.T
    image = nib.Nifti1Image(volumes, np.diag([3.0, 3, 3, 1]))
    given = {"table": pd.DataFrame(labels), "searchlight": 9}
    full, full_time = timed(gf.rsa, image, residuals=residuals, **given)
    plain, plain_time = timed(gf.rsa, image, noise="none", **given)

    near = full.space.nearby(9)
    sizes = np.diff(near.starts)  # rsatoolbox's crossnobis searchlight needs spheres of one size
    centres = rng.choice(np.flatnonzero(sizes == sizes.max()), 60, replace=False)
    spheres = [near.columns[near.starts[k] : near.starts[k + 1]] for k in centres]

    def with_noise(voxels: np.ndarray) -> np.ndarray:
        noise = rsatoolbox.data.prec_from_residuals(residuals[:, voxels])
        dataset = rsatoolbox.data.Dataset(data[:, voxels], obs_descriptors=labels)
        rdms = rsatoolbox.rdm.calc_rdm(dataset, "crossnobis", "trial_type", noise, "run")
        return rdms.dissimilarities[0]

    def without() -> np.ndarray:
        found = get_searchlight_RDMs(data, centres, spheres, labels["trial_type"], "crossnobis")
        return found.dissimilarities

    rows = []
    for name, ours, seconds, peer in [
        ("each sphere's noise covariance", full, full_time, lambda: [*map(with_noise, spheres)]),
        ("no noise covariance", plain, plain_time, without),
    ]:
        peer()  # its first call imports
        theirs, their_time = timed(peer)
        error = np.abs(ours.sphere_rdms[:, centres].T - theirs).max()
        times = seconds * CENTRES / count, their_time * CENTRES / len(centres)
        rows.append(row(f"Searchlight, {name}", *times, f"distances differ by up to {error:.0e}"))
    return rows


def encoding(share: float) -> list[list[str]]:
    from himalaya.kernel_ridge import KernelRidgeCV

    rng, count = np.random.default_rng(0), round(share * VOXELS)
    x = rng.standard_normal((FOLDS, VOLUMES, FEATURES), np.float32)
    y = rng.standard_normal((FOLDS, VOLUMES, count), np.float32)
    for voxels in np.array_split(np.arange(count), 25):
        sizes = np.sqrt(rng.uniform(0, 1, len(voxels)) / FEATURES).astype(np.float32)
        y[..., voxels] += x @ (rng.standard_normal((FEATURES, len(voxels)), np.float32) * sizes)
    x -= x.mean(axis=1, keepdims=True)
    y -= y.mean(axis=1, keepdims=True)

    def ours(voxels: int):
        runs = [gf.Run(run[:, :voxels], None, tr=2) for run in y]
        return gf.encode(runs, x, delays=0, drift="none")

    def theirs(voxels: int) -> np.ndarray:
        """The first fold alone. The others cost the same."""
        run = np.repeat(np.arange(FOLDS - 1), VOLUMES)
        inner = [(np.flatnonzero(run != k), np.flatnonzero(run == k)) for k in range(FOLDS - 1)]
        model = KernelRidgeCV(np.logspace(1, 7, 20), cv=inner, warn=False)
        model.fit(np.vstack(x[1:]), np.vstack(y[1:, :, :voxels]))
        errors = y[0, :, :voxels] - model.predict(x[0])
        return 1 - np.square(errors).sum(axis=0) / np.square(y[0, :, :voxels]).sum(axis=0)

    def scaled(work, seconds: float, voxels: int) -> float:
        """The decompositions cost the same for any number of voxels, so they are not scaled."""
        fixed = timed(work, 10)[1] if voxels < VOXELS else 0
        return fixed + (seconds - fixed) * VOXELS / voxels

    found, seconds = timed(ours, count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT
    our_time = scaled(ours, seconds, count)
    scores, seconds = timed(theirs, sample := min(count, 5000))
    their_time = scaled(theirs, seconds, sample)
    note = (
        f"R² {found.fold_r_squared[0, :sample].mean():.4f} against {scores.mean():.4f}; "
        f"{peak / 1e9:.1f} GB for {count:,} voxels, with the input"
    )
    return [row("Encoding, 5 nested folds", our_time, FOLDS * their_time, note)]


def row(name: str, ours: float, theirs: float, note: str) -> list[str]:
    return [name, f"{ours:.1f} s", f"{theirs:,.0f} s", f"{theirs / ours:.1f}×", note]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--only", choices=["searchlight", "encoding"])
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = [job for job in (encoding, searchlight) if asked.only in (None, job.__name__)]
    rows = [each for job in jobs for each in job(asked.share)]
    print(table(["Job", "glmfmri", "Peer", "Ratio", "Results"], rows))
