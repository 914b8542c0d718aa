"""Time `glmfmri fit` beside nilearn on the reference run, and print Markdown tables.

    python benchmarks/first_level.py [--cases ols default ...] [--repeats N] [--no-nilearn] [--tiny]
        [--release PYTHON]

Runs are built on first use; the two for `scaling` take several minutes and 8 GB of disk.
Use a quiet machine with 6 GB of free memory.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
from harness import (
    OUT,
    Command,
    Measurement,
    as_released,
    compile_bytecode,
    conditions,
    measure,
    python,
    table,
)
from reference_run import CONTRASTS, DEFAULT_CACHE, REFERENCE, Recipe, build

TINY = Recipe(n_volumes=80, voxel_mm=8.0)
CONTRAST_FLAGS = [word for pair in CONTRASTS.items() for word in ("--contrast", "=".join(pair))]
COMPARISONS = {
    "ols": ("OLS", ["--noise", "ols"]),
    "default": ("Defaults (nilearn: AR(1))", []),
    "smooth": ("Defaults, 6 mm smoothing", ["--smooth", "6"]),
    "solver": ("OLS solver alone (nilearn: `run_glm`)", []),
    "warm": ("The same, best of 5 calls in one process", ["--calls", "5"]),
}
CASES = (*COMPARISONS, "learnt", "floor", "scaling")


@dataclass(frozen=True)
class Bench:
    recipe: Recipe
    cache: Path
    repeats: int
    with_nilearn: bool
    release: str | None = None

    def fit(self, *flags: str) -> Command:
        files = build(self.recipe, self.cache)
        inputs = ["--events", files.events, "--confounds", files.confounds, "--mask", files.mask]
        outputs = [*CONTRAST_FLAGS, "--no-report", "-o", OUT]
        return python("-m", "glmfmri", "fit", files.bold, *inputs, *flags, *outputs)

    def job(self, name: str, *flags: str) -> Command:
        script = Path(__file__).with_name("first_level_jobs.py")
        folder = build(self.recipe, self.cache).bold.parent
        return python(script, name, folder, "--tr", self.recipe.tr, *flags)

    def n_voxels(self) -> int:
        return int(np.count_nonzero(nib.load(build(self.recipe, self.cache).mask).dataobj))


def beside_others(bench: Bench, cases: list[str]) -> str:
    header = ["Case", "Program", "Time", "Peak memory", "Times ours", "z map beside ours"]
    return table(header, [row for case in cases for row in _comparison(bench, case)])


def _comparison(bench: Bench, case: str) -> list[list[str]]:
    label, flags = COMPARISONS[case]
    print(label, file=sys.stderr)
    if case in ("solver", "warm"):
        commands = {side: bench.job(f"{side}_solver", *flags) for side in ("glmfmri", "nilearn")}
    else:
        peer = bench.job("nilearn_fit", *flags, *CONTRAST_FLAGS, "-o", OUT)
        commands = {"glmfmri": bench.fit(*flags), "nilearn": peer}
        if bench.release:
            commands["release"] = as_released(bench.release, commands["glmfmri"])
    if not bench.with_nilearn:
        del commands["nilearn"]
    with tempfile.TemporaryDirectory() as kept:
        results, rows = measure(commands, bench.repeats, Path(kept)), []
        for side, found in results.items():
            ratio = f"{found.seconds / results['glmfmri'].seconds:.1f}"
            agreement = z_agreement(Path(kept, "glmfmri"), Path(kept, side))
            rows.append([label, side, found.time_text, found.memory_text, ratio, agreement])
    return rows


def z_agreement(ours: Path, theirs: Path) -> str:
    """How alike the first contrast's z maps are, in two output folders that both hold one."""
    found = [
        [*folder.rglob("*faceVsHouse_z_score.nii.gz")]
        or [
            path for path in folder.rglob("*faceVsHouse_stat-z_*.nii.gz") if "run-" not in path.name
        ]
        for folder in (ours, theirs)
    ]
    if ours == theirs or not all(found):
        return ""
    first, second = (nib.load(min(paths)).get_fdata() for paths in found)
    tested = np.isfinite(first + second) & (first != 0)
    first, second = first[tested], second[tested]
    return f"r = {np.corrcoef(first, second)[0, 1]:.5f}; within {np.abs(first - second).max():.1g}"


def learnt(bench: Bench) -> str:
    """What learning the response adds to the default fit."""
    commands = {"Canonical": bench.fit(), "Learnt": bench.fit("--hrf", "auto")}
    results = measure(commands, bench.repeats)
    base = results["Canonical"].seconds
    rows = [
        [name, result.time_text, f"{result.seconds / base:.2f}", result.memory_text]
        for name, result in results.items()
    ]
    return table(["Response", "Time", "Time ratio", "Peak memory"], rows)


def floor(bench: Bench) -> str:
    """What reading costs, without start-up."""
    commands = {
        "Inflating alone": bench.job("inflate"),
        "Inflating and masking": bench.job("read"),
        "Inflating, smoothing (6 mm) and masking": bench.job("read", "--smooth", "6"),
    }
    results = measure(commands, bench.repeats)
    rows = [[name, result.time_text, result.memory_text] for name, result in results.items()]
    return table(["Reading", "Time", "Peak memory"], rows)


def scaling(bench: Bench) -> str:
    """The default fit with ten times the volumes, and with ten times the voxels."""
    recipe = bench.recipe
    sizes = {
        "Base run": recipe,
        "Ten times the volumes": replace(recipe, n_volumes=10 * recipe.n_volumes),
        "Ten times the voxels": replace(recipe, voxel_mm=recipe.voxel_mm / 10 ** (1 / 3)),
    }
    benches = {name: replace(bench, recipe=size) for name, size in sizes.items()}
    results = measure({name: sized.fit() for name, sized in benches.items()}, bench.repeats)
    rows = [[name, *_scaled(benches[name], results[name], results["Base run"])] for name in sizes]
    header = ["Size", "Volumes", "Voxels", "Time", "Time ratio", "Peak memory", "Beyond the data"]
    return table(header, rows)


def _scaled(bench: Bench, result: Measurement, base: Measurement) -> list[str]:
    volumes, voxels = bench.recipe.n_volumes, bench.n_voxels()
    masked_gigabytes = 4 * volumes * voxels / 1e9
    return [
        f"{volumes:,}",
        f"{voxels:,}",
        result.time_text,
        f"{result.seconds / base.seconds:.1f}",
        result.memory_text,
        f"{result.gigabytes - masked_gigabytes:.2f} GB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-nilearn", action="store_true", help="time glmfmri alone")
    parser.add_argument("--tiny", action="store_true", help="only check that the benchmark runs")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where runs are kept")
    parser.add_argument("--release", help="the Python of another version, which is timed too")
    asked = parser.parse_args()
    recipe = TINY if asked.tiny else REFERENCE
    bench = Bench(recipe, asked.cache, asked.repeats, not asked.no_nilearn, asked.release)
    compile_bytecode()
    print(f"{recipe.n_volumes} volumes, {bench.n_voxels():,} voxels.", conditions(asked.repeats))
    if compared := [case for case in asked.cases if case in COMPARISONS]:
        print(f"\n{beside_others(bench, compared)}", flush=True)
    for section in (learnt, floor, scaling):
        if section.__name__ in asked.cases:
            print(f"\n{section(bench)}", flush=True)


if __name__ == "__main__":
    main()
