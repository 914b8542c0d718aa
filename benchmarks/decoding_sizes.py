"""Time large decoding jobs as whole processes, beside the first release, and compare the results.

    python benchmarks/decoding_sizes.py --release PYTHON [--share 0.1] [--repeats N] [--only WORD]

PYTHON is that of an environment with the release. --share shrinks the brain, the atlas and the
number of runs that are tested; the release needs about five minutes for the whole of all jobs.

The peer is timed on a part of each job, and scaled: nilearn's ridge searchlight, not standardised,
or scikit-learn's `LogisticRegressionCV` with our penalties, at its default tolerance.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from time import perf_counter

import nibabel as nib
import numpy as np
from decoding import patterns
from harness import as_released, conditions, measure, python, table
from nilearn.decoding import SearchLight
from sklearn.linear_model import LogisticRegressionCV, RidgeClassifier
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut
from sklearn.preprocessing import StandardScaler

AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
CENTRES, REGIONS = 70_000, 400
PEER_SPHERES, PEER_REGIONS = 400, 4

_JOB = """
import sys, warnings, numpy as np, glmfmri as gf
warnings.simplefilter("ignore")
inputs = dict(np.load(sys.argv[1] + "/inputs.npz"))
labels, runs, image, atlas = inputs["labels"], inputs["runs"], *sys.argv[3:]
found = {call}
np.save(sys.argv[2], found)
"""


def searchlight(folder: Path, share: float, per_run: int, classes: int, permutations: int) -> str:
    radius = (0.75 * share * CENTRES / np.pi) ** (1 / 3)
    side = 2 * int(radius) + 2
    inside = np.linalg.norm(np.indices((side,) * 3) - (side - 1) / 2, axis=0) <= radius
    x, labels, runs = patterns(8, per_run, classes, inside.shape)
    _save(folder, (x * inside.ravel()).T.reshape(*inside.shape, -1), labels, runs)
    maps = "np.append(result.score, result.null)"
    return (
        f"(lambda result: {maps})(gf.searchlight(image, labels, runs, permutations={permutations}))"
    )


def regions(folder: Path, share: float) -> str:
    shape = (round(share * REGIONS), 5, 5)
    x, labels, runs = patterns(8, 12, 2, shape)
    _save(folder, x.T.reshape(*shape, -1), labels, runs)
    nib.Nifti1Image(np.indices(shape, np.int16)[0] + 1, AFFINE).to_filename(folder / "atlas.nii")
    return "gf.decode(image, labels, runs, atlas=atlas).regions['balanced_accuracy']"


def whole(folder: Path, share: float, per_run: int, classes: int, voxels: int) -> str:
    x, labels, runs = patterns(10, per_run, classes, (voxels,))
    np.savez(folder / "inputs.npz", x=x, labels=labels, runs=runs)
    sides = f", train=runs >= 0, test=runs < {max(round(10 * share), 1)}" if share < 1 else ""
    return f"gf.decode(inputs['x'], labels, runs{sides}).probabilities"


def _save(folder: Path, volumes: np.ndarray, labels: np.ndarray, runs: np.ndarray) -> None:
    nib.Nifti1Image(volumes, AFFINE).to_filename(folder / "patterns.nii")
    np.savez(folder / "inputs.npz", labels=labels, runs=runs)


def peer_searchlight(folder: Path, share: float, _: int, __: int, permutations: int) -> float:
    image, inputs = nib.load(folder / "patterns.nii"), np.load(folder / "inputs.npz")
    inside = np.asarray(image.dataobj[..., 0]) != 0
    order = np.cumsum(inside).reshape(inside.shape) - inside.sum() // 2

    def seconds(count: int) -> float:
        masks = inside, inside & (order >= 0) & (order < count)
        images = (nib.Nifti1Image(mask.astype(np.uint8), AFFINE) for mask in masks)
        light = SearchLight(*images, 9.0, RidgeClassifier(123), n_jobs=-1, cv=LeaveOneGroupOut())
        start = perf_counter()
        light.fit(image, inputs["labels"], inputs["runs"])
        return perf_counter() - start

    seconds(4)  # starts the workers
    each = (seconds(4 + PEER_SPHERES) - seconds(4)) / PEER_SPHERES
    return each * inside.sum() * (1 + permutations)


def peer_regions(folder: Path, share: float) -> float:
    inputs, volumes = np.load(folder / "inputs.npz"), nib.load(folder / "patterns.nii").get_fdata()
    each = [_peer_fold(x.reshape(25, -1).T, **inputs) for x in volumes[:PEER_REGIONS]]
    return float(np.median(each)) * len(volumes) * 8


def peer_whole(folder: Path, share: float, *_: int) -> float:
    return _peer_fold(**np.load(folder / "inputs.npz")) * max(round(10 * share), 1)


def _peer_fold(x: np.ndarray, labels: np.ndarray, runs: np.ndarray) -> float:
    start, train = perf_counter(), runs > 0
    inner = list(GroupKFold(4).split(x[train], groups=runs[train]))
    model = LogisticRegressionCV(Cs=np.logspace(-1, 3, 5) / x.shape[1], cv=inner, max_iter=1000)
    model.fit(StandardScaler().fit_transform(x[train]), labels[train])
    return perf_counter() - start


PEERS = {searchlight: peer_searchlight, regions: peer_regions, whole: peer_whole}
JOBS = {
    "Reference searchlight, 480 patterns of 4 classes": (searchlight, 60, 4, 0),
    "Reference searchlight, 96 patterns, 100 permutations": (searchlight, 12, 2, 100),
    "400 regions of 25 voxels, 96 patterns": (regions,),
    "5,000 patterns of 500 voxels": (whole, 500, 2, 500),
    "100 classes of 10 patterns, 500 voxels": (whole, 100, 100, 500),
}


def compare(name: str, release: str, share: float, repeats: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, (prepare, *sizes) = Path(scratch), JOBS[name]
        code = _JOB.format(call=prepare(folder, share, *sizes))
        files = folder / "patterns.nii", folder / "atlas.nii"
        now, old = (
            python("-c", code, folder, folder / f"{who}.npy", *files) for who in ("ours", "release")
        )
        commands = {"ours": now, "release": as_released(release, old)}
        ours, theirs = measure(commands, repeats).values()
        peer = PEERS[prepare](folder, share, *sizes)
        gap = np.abs(np.load(folder / "ours.npy") - np.load(folder / "release.npy"))
    gap = gap[np.isfinite(gap)]
    agreement = f"{np.sum(gap < 1e-5):,} of {gap.size:,} values; at most {gap.max():.1g} apart"
    ratio = f"{theirs.seconds / ours.seconds:.1f}"
    return [name, ours.time_text, theirs.time_text, ratio, agreement, f"{peer:,.0f} s"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", required=True)
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", default="", help="a word of the jobs' names")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    names = [name for name in JOBS if given.only in name]
    rows = [compare(name, given.release, given.share, given.repeats) for name in names]
    print(table(["Job", "glmfmri", "The release", "Times faster", "Equal", "Peer, scaled"], rows))
    print(f"\n{conditions(given.repeats)} The share is {given.share:g}.")
