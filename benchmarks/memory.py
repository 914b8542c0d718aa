"""Compare commands' estimates of their memory with the peak, and print a Markdown table.

    python benchmarks/memory.py [--only PATTERN]

The estimate is the largest by which the job could have been refused, with its idle process.
Trial estimates are in many_trials.py.
"""

import argparse
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def peak_so_far() -> int:
    # On Linux the figure from getrusage starts at the parent's.
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT


def run_watched(arguments: list[str]) -> None:
    from glmfmri.io import memory

    estimates = []
    memory.require_memory = lambda needed, *texts: estimates.append(memory.IDLE_BYTES + needed)
    from glmfmri.cli import main

    if main(arguments):
        raise SystemExit(1)
    print(max(estimates), peak_so_far())


def jobs(folder: Path) -> dict[str, list[object] | Callable[[], list[object]]]:
    """Each job's arguments, or a function that prepares its inputs and returns them."""
    import nibabel as nib
    import numpy as np
    import pandas as pd
    from first_level import CONTRAST_FLAGS
    from reference_run import Recipe, build

    def runs_of(recipe: Recipe, runs: int) -> list[object]:
        files = build(recipe)
        bolds = [build(replace(recipe, seed=seed)).bold for seed in range(runs)]
        tables = ["--events", files.events, "--confounds", *[files.confounds] * runs]
        return [*bolds, *tables, "--mask", files.mask]

    def fit(recipe: Recipe, runs: int, *flags: object) -> list[object]:
        return ["fit", *runs_of(recipe, runs), *CONTRAST_FLAGS, *flags]

    def connectivity(recipe: Recipe, runs: int, seeds: int, *flags: object) -> list[object]:
        spheres = [f"--sphere=s{k}={4 * k - 40},-20,10,8" for k in range(seeds)]
        return ["connectivity", *runs_of(recipe, runs), *spheres, "--contrast=face - house", *flags]

    def encode(recipe: Recipe, runs: int, count: int, *flags: object) -> list[object]:
        np.save(file := folder / f"features{count}.npy", rng.normal(size=(recipe.n_volumes, count)))
        return ["encode", *runs_of(recipe, runs), "--features", *[file] * runs, *flags]

    def rsa(*flags: object) -> list[object]:
        runs = runs_of(short, 4)
        if not (betas := folder / "betas").exists():
            words = ["betas", *runs, "--method", "lsa", "--no-report", "-o", betas]
            command = [sys.executable, "-m", "glmfmri", *map(str, words)]
            subprocess.run(command, check=True, capture_output=True)
        labels = np.zeros(coarse.shape, np.int16)
        inside = np.asarray(coarse.dataobj) > 0
        labels[inside] = 1 + np.arange(inside.sum()) * 100 // inside.sum()
        nib.Nifti1Image(labels, coarse.affine).to_filename(folder / "atlas.nii")
        return ["rsa", betas, *flags]

    def noise(name: str, mask: nib.Nifti1Image, count: int) -> Path:
        volumes = np.zeros((*mask.shape, count), np.float32, order="F")
        inside = np.asarray(mask.dataobj) > 0
        volumes[inside] = rng.standard_normal((inside.sum(), count), np.float32)
        nib.Nifti1Image(volumes, mask.affine).to_filename(folder / name)
        return folder / name

    def decode(mask: nib.Nifti1Image, count: int, *flags: object) -> list[object]:
        rows, table = np.arange(count), folder / f"trials{count}.tsv"
        trials = {"trial_type": np.array([*"abcd"])[rows % 4], "run": 1 + rows * 8 // count}
        pd.DataFrame(trials).to_csv(table, sep="\t", index=False)
        return ["decode", noise(f"patterns{count}.nii", mask, count), "--table", table, *flags]

    rng, short = np.random.default_rng(0), Recipe(n_volumes=120, voxel_mm=3.0)
    fine, coarse = (nib.load(build(recipe).mask) for recipe in (Recipe(), short))
    block = nib.Nifti1Image(np.ones((10, 10, 20), np.uint8), coarse.affine)
    maps = [noise(f"sub-{k:03}_con.nii", fine, 1) for k in range(120)]
    groups = [
        "--groups=a=feature_[1-4]",
        "--groups=b=feature_[5-9]",
        "--candidates=4",
        "--partition",
    ]
    return {
        "fit, the reference run": fit(Recipe(), 1),
        "fit, 6 runs of 120 volumes at 3 mm, smoothed": fit(short, 6, "--smooth", 6),
        "fit, 2 such runs, learnt response": fit(short, 2, "--hrf", "auto"),
        "fit, 2 such runs, permutations": fit(short, 2, "--permutations", 99),
        "decode, 480 patterns at 2 mm": decode(fine, 480),
        "decode, 3,200 patterns of 2,000 voxels": decode(block, 3200),
        "decode, searchlight of 96 patterns at 3 mm": decode(coarse, 96, "--searchlight", 9),
        "rsa, 4 runs at 3 mm, whole mask": rsa,
        "rsa, the same in 100 regions": partial(rsa, "--atlas", folder / "atlas.nii"),
        "rsa, the same with a searchlight": partial(rsa, "--searchlight", 6),
        "encode, 4 runs at 3 mm, 20 features": partial(encode, short, 4, 20),
        "encode, 3 such runs, 1,000 features": partial(encode, short, 3, 1000),
        "encode, 3 such runs, 2 groups, partition": partial(encode, short, 3, 9, *groups),
        "connectivity, PPI of 1 seed in the reference run": partial(connectivity, Recipe(), 1, 1),
        "connectivity, PPI of 10 seeds, 2 runs at 3 mm": partial(connectivity, short, 2, 10),
        "connectivity, beta series of 8 seeds, 4 such runs": partial(
            connectivity, short, 4, 8, "--method", "beta-series"
        ),
        "group, 40 maps at 2 mm": ["group", *maps[:40]],
        "group, 120 maps at 2 mm": ["group", *maps],
        "group, 120 maps, mixed effects": ["group", *maps, "--method", "mixed", "--variances"]
        + [shutil.copy(build().mask, folder / f"sub-{k:03}_var.nii.gz") for k in range(120)],
        "group, 120 maps, permutations": ["group", *maps, "--permutations", 99],
        "group, 40 maps, permutations": ["group", *maps[:40], "--permutations", 99],
        "group, 40 maps, permutations, TFCE": ["group", *maps[:40], "--permutations", 99, "--tfce"],
    }


def main() -> None:
    from harness import conditions, table

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a regular expression for the jobs' names")
    only, rows = parser.parse_args().only, []
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, arguments) in enumerate(jobs(Path(folder)).items()):
            if not re.search(only, name):
                continue
            given = arguments() if callable(arguments) else arguments
            words = [*map(str, given), "--no-report", "-o", f"{folder}/{number}"]
            command = [sys.executable, __file__, "--watch", *words]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                print(f"{name} failed. {done.stderr}")
                continue
            estimate, peak = (float(word) / 1e9 for word in done.stdout.split()[-2:])
            rows.append([name, f"{peak:.2f} GB", f"{estimate:.2f} GB", f"{estimate / peak:.2f}"])
            print(*rows[-1], file=sys.stderr)
    print(table(["Job", "Peak", "Estimate", "Ratio"], rows), conditions(1), sep="\n\n")


if __name__ == "__main__":
    run_watched(sys.argv[2:]) if sys.argv[1:2] == ["--watch"] else main()
