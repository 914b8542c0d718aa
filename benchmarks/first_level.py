"""Time `glmfmri fit` beside nilearn on the reference run, and print Markdown tables.

    python benchmarks/first_level.py [--cases ols default ...] [--repeats N] [--no-nilearn] [--tiny]

Runs are built on first use; the two for `scaling` take several minutes and 8 GB of disk.
Use a quiet machine with 6 GB of free memory.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
from harness import OUT, Command, Measurement, compile_bytecode, conditions, measure, python, table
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


def beside_nilearn(bench: Bench, cases: list[str]) -> str:
    header = ["Case", "glmfmri", "Peak memory"]
    if bench.with_nilearn:
        header += ["nilearn", "Peak memory", "Times faster", "Share of memory"]
    return table(header, [_comparison(bench, case) for case in cases])


def _comparison(bench: Bench, case: str) -> list[str]:
    label, flags = COMPARISONS[case]
    print(label, file=sys.stderr)
    if case in ("solver", "warm"):
        commands = {side: bench.job(f"{side}_solver", *flags) for side in ("glmfmri", "nilearn")}
    else:
        peer = bench.job("nilearn_fit", *flags, *CONTRAST_FLAGS, "-o", OUT)
        commands = {"glmfmri": bench.fit(*flags), "nilearn": peer}
    if not bench.with_nilearn:
        del commands["nilearn"]
    results = measure(commands, bench.repeats)
    ours = results["glmfmri"]
    row = [label, ours.time_text, ours.memory_text]
    if theirs := results.get("nilearn"):
        row += [theirs.time_text, theirs.memory_text, f"{theirs.seconds / ours.seconds:.1f}"]
        row += [f"{ours.gigabytes / theirs.gigabytes:.0%}"]
    return row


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
    asked = parser.parse_args()
    recipe = TINY if asked.tiny else REFERENCE
    bench = Bench(recipe, asked.cache, asked.repeats, with_nilearn=not asked.no_nilearn)
    compile_bytecode()
    print(f"{recipe.n_volumes} volumes, {bench.n_voxels():,} voxels.", conditions(asked.repeats))
    if compared := [case for case in asked.cases if case in COMPARISONS]:
        print(f"\n{beside_nilearn(bench, compared)}", flush=True)
    for section in (learnt, floor, scaling):
        if section.__name__ in asked.cases:
            print(f"\n{section(bench)}", flush=True)


if __name__ == "__main__":
    main()
