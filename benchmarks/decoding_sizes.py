"""Time large decoding jobs as whole processes, beside the first release, and compare the results.

    python benchmarks/decoding_sizes.py --release PYTHON [--share 0.1] [--repeats N] [--only WORD]

PYTHON is that of an environment with the release. --share shrinks the brain, the atlas and the
number of runs that are tested; the release needs about five minutes for the whole of all jobs.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from decoding import patterns
from harness import conditions, measure, table

AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
CENTRES, REGIONS = 70_000, 400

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
        # -I keeps this checkout off the release's path.
        pythons = {"ours": [sys.executable], "release": [release, "-I"]}
        commands = {
            who: [*python, "-c", code, folder, folder / f"{who}.npy", *files]
            for who, python in pythons.items()
        }
        ours, theirs = measure(commands, repeats).values()
        gap = np.abs(np.load(folder / "ours.npy") - np.load(folder / "release.npy"))
    gap = gap[np.isfinite(gap)]
    agreement = f"{np.sum(gap < 1e-5):,} of {gap.size:,} values; at most {gap.max():.1g} apart"
    ratio = f"{theirs.seconds / ours.seconds:.1f}"
    return [name, ours.time_text, theirs.time_text, ratio, agreement]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", required=True)
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", default="", help="a word of the jobs' names")
    given = parser.parse_args()
    names = [name for name in JOBS if given.only in name]
    rows = [compare(name, given.release, given.share, given.repeats) for name in names]
    print(table(["Job", "glmfmri", "The release", "Times faster", "Equal"], rows))
    print(f"\n{conditions(given.repeats)} The share is {given.share:g}.")
