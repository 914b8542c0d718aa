"""Time decoding beside scikit-learn and nilearn, with the same folds and penalty.

    python benchmarks/decoding.py [--repeats N] [--only WORD]

Times are of the calls, on data in memory. Voxels are standardised inside each training fold, but
nilearn's searchlight is timed without that step, which favours it. Its agreement is measured in a
separate, untimed run that has the step.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from statistics import median

import nibabel as nib
import numpy as np
from harness import conditions, table
from nilearn.decoding import SearchLight
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from glmfmri import decode, searchlight
from glmfmri.parallel import thread_count

CUBE, SPHERE_VOXELS, PEER_SPHERES, CHECKED_SPHERES = (18, 18, 18), 123, 200, 20
PEER_FOLDS = {1e-4: 10, 1e-7: 2}  # of 10, at each tolerance


def patterns(runs: int, per_run: int, classes: int, shape: tuple[int, ...]) -> tuple:
    """Smooth noise, 20 widespread components and classes in 2% of the voxels; centred by run."""
    rng, n, p = np.random.default_rng(0), runs * per_run, int(np.prod(shape))
    labels, groups = np.arange(n) % classes, np.arange(n) // per_run
    x = gaussian_filter(rng.standard_normal((n, *shape)), (0, *[0.7] * len(shape))).reshape(n, p)
    x = x / x.std() + 0.1 * rng.standard_normal((n, 20)) @ rng.standard_normal((20, p))
    x[:, : p // 50] += 0.25 * rng.standard_normal((classes, p // 50))[labels]
    x = x.reshape(runs, per_run, p)
    x = (x - x.mean(axis=1, keepdims=True)).reshape(n, p)
    return (x / x.std(axis=0)).astype(np.float32), labels, groups


def medians(repeats: int, *jobs: Callable[[], object]) -> list[float]:
    """The median seconds of each job, taking turns."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats):
        for job, seconds in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            seconds.append(time.perf_counter() - start)
    return [median(seconds) for seconds in times]


def row(job: str, ours: float, theirs: float, agreement: str) -> list[str]:
    return [job, f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}×", agreement]


def softmax(repeats: int) -> Iterator[list[str]]:
    """At its default tolerance the peer stops far from the minimum, so a second row tightens it."""
    x, labels, groups = patterns(10, 48, 8, (40_000,))
    double, found = x.astype(np.float64), {}

    def peer(tol: float) -> None:
        model = make_pipeline(StandardScaler(), LogisticRegression(C=1.0, tol=tol, max_iter=5000))
        found[tol] = np.concatenate(
            [
                model.fit(double[groups != run], labels[groups != run]).predict(
                    double[groups == run]
                )
                for run in range(PEER_FOLDS[tol])
            ]
        )

    def ours(alpha: float | None) -> None:
        found[alpha] = decode(x, labels, groups, alpha=alpha).predictions

    fixed, nested, *theirs = medians(
        repeats, lambda: ours(1.0), lambda: ours(None), lambda: peer(1e-4), lambda: peer(1e-7)
    )
    for (tol, folds), seconds in zip(PEER_FOLDS.items(), theirs, strict=True):
        job = f"10-fold softmax, 480 × 40,000, 8 classes, α = 1 (lbfgs, tol {tol:.0e})"
        same = found[tol] == found[1.0][: len(found[tol])]
        yield row(job, fixed, seconds * 10 / folds, f"{same.mean():.1%} of {len(same)} predictions")
    converged = theirs[1] * 10 / PEER_FOLDS[1e-7]
    yield row("The same, but we also choose α by nested validation", nested, converged, "")


def spheres(repeats: int, model: str, classes: int, alpha: float) -> list[str]:
    """Times are per 1,000 spheres: we do all in the cube, and nilearn a random sample of them."""
    x, labels, groups = patterns(12, 8, classes, CUBE)
    affine = np.diag([3.0, 3.0, 3.0, 1.0])
    image = nib.Nifti1Image(x.T.reshape(*CUBE, -1), affine)
    everywhere = nib.Nifti1Image(np.ones(CUBE, np.uint8), affine)
    order = np.random.default_rng(1).permutation(x.shape[1]).reshape(CUBE)
    estimator = RidgeClassifier(alpha) if model == "ridge" else LogisticRegression(C=1 / alpha)

    def peer(estimator: object, count: int) -> np.ndarray:
        centres = nib.Nifti1Image((order < count).astype(np.uint8), affine)
        light = SearchLight(
            everywhere, centres, 9.0, estimator, n_jobs=thread_count(), cv=LeaveOneGroupOut()
        )
        return light.fit(image, labels, groups).scores_[order < count]

    def ours() -> np.ndarray:
        return searchlight(image, labels, groups, radius=9.0, model=model, alpha=alpha).score

    checked = peer(make_pipeline(StandardScaler(), estimator), CHECKED_SPHERES)  # starts workers
    found = []
    mine, theirs = medians(
        repeats, lambda: found.append(ours()), lambda: peer(estimator, PEER_SPHERES)
    )
    differences = np.abs(found[0][order.ravel() < CHECKED_SPHERES] - checked) * len(labels)
    return row(
        f"Searchlight, {model}, {classes} classes, α = {alpha:g}, per 1,000 spheres",
        1000 * mine / x.shape[1],
        1000 * theirs / PEER_SPHERES,
        f"Equal accuracy in {np.sum(differences < 1e-6)} of {CHECKED_SPHERES} spheres; at most "
        f"{differences.max():.0f} of {len(labels)} patterns apart",
    )


def logistic(repeats: int) -> Iterator[list[str]]:
    yield spheres(repeats, "logistic", 2, SPHERE_VOXELS)
    yield spheres(repeats, "logistic", 2, 1.0)


def ridge(repeats: int) -> Iterator[list[str]]:
    yield spheres(repeats, "ridge", 2, SPHERE_VOXELS)
    yield spheres(repeats, "ridge", 8, SPHERE_VOXELS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", default="", help="softmax, logistic or ridge")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Use a custom estimator")
    jobs = [job for job in (softmax, logistic, ridge) if arguments.only in job.__name__]
    rows = [cells for job in jobs for cells in job(arguments.repeats)]
    print(table(["Job", "glmfmri", "Peer", "Speed-up", "Agreement"], rows))
    print(
        f"\n{conditions(arguments.repeats)} Searchlights have 96 patterns, 12 folds and a radius "
        f"of 9 mm on 3 mm voxels; nilearn is timed on {PEER_SPHERES} of {np.prod(CUBE):,} spheres. "
        f"At the tighter tolerance scikit-learn is timed on {PEER_FOLDS[1e-7]} of the 10 folds."
    )
