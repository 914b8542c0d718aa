"""Time connectivity maps of one seed and of ten, on the reference run.

python benchmarks/connectivity.py [--repeats 3] [--smooth 6]
"""

import argparse

import nibabel as nib
import numpy as np
from harness import OUT, compile_bytecode, conditions, measure, python, table
from reference_run import RunFiles, build

METHODS, COUNTS, MOST_RATIO = ("ppi", "beta-series"), (1, 10), 4


def command(files: RunFiles, method: str, count: int, smooth: float) -> list[object]:
    mask = nib.load(files.mask)
    voxels = np.random.default_rng(0).permutation(np.argwhere(mask.get_fdata()))[:count]
    centres = nib.affines.apply_affine(mask.affine, voxels)
    return [
        *python("-m", "glmfmri", "connectivity", files.bold, "--events", files.events),
        *("--confounds", files.confounds, "--mask", files.mask, "--smooth", smooth),
        *(f"--sphere=s{k}={x},{y},{z},8" for k, (x, y, z) in enumerate(centres)),
        *("--method", method, "--contrast", "faces=face - house", "--no-report", "-o", OUT),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--smooth", type=float, default=0)
    given, files = parser.parse_args(), build()
    compile_bytecode()
    commands = {f"{m} {n}": command(files, m, n, given.smooth) for m in METHODS for n in COUNTS}
    found, rows = measure(commands, given.repeats), []
    for method in METHODS:
        one, ten = (found[f"{method} {count}"] for count in COUNTS)
        ratio = f"{ten.seconds / one.seconds:.1f}"
        rows.append([method, one.time_text, ten.time_text, ratio, ten.memory_text])
    header = ["Method", "One seed", "Ten seeds", f"Ratio (at most {MOST_RATIO})", "Memory for ten"]
    print(table(header, rows), conditions(given.repeats), sep="\n\n")


if __name__ == "__main__":
    main()
