"""Calibration and power of the default noise model: `python -m validation.noise`.

t is two-sided, for `a` and `a - b`, and F tests both conditions. nilearn runs its default AR(1)
model on up to 1,000 of the series, and on PEER_DESIGNS of the simulated designs. The noise model
assumes none of the simulated forms. Power and coverage are measured in the single-run cells.
"""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.io import loadmat

import glmfmri as gf
from validation.noise_trials import Setting, false_positives, null_run, random_events, recovery
from validation.page import DOCS, markdown_table, write_section

NOISES = {
    "White": ("white", {}),
    "AR(1), ρ = 0.4": ("ar1", {"rho": 0.4}),
    "AR(1), ρ = 0.8": ("ar1", {"rho": 0.8}),
    "AR(1) plus white": ("ar1+white", {}),
    "ARMA(1,1)": ("arma11", {}),
    "AR(1), ρ from 0 to 0.7 by voxel": ("mixed", {}),
    "1/f": ("1/f", {}),
    "Respiratory peak": ("respiratory", {}),
}
SETTINGS = [
    Setting(0.72, 100, "block"),
    Setting(0.72, 100, "event", confounds=True, censored=True),
    Setting(2, 100, "block", confounds=True, censored=True),
    Setting(3, 100, "event"),
    Setting(3, 100, "block", confounds=True),
    Setting(0.72, 300, "block", confounds=True, censored=True),
    Setting(2, 300, "event", confounds=True),
    Setting(3, 300, "block", censored=True),
    Setting(0.72, 1200, "event"),
    Setting(2, 1200, "block", confounds=True, censored=True),
    Setting(1, 100, "event", runs=4),
    Setting(2, 100, "block", confounds=True, censored=True, runs=12),
]
DESIGNS, SERIES, REAL_DESIGNS, PEER_DESIGNS = 6, 3000, 50, 2
# Limits on the rate at 5% and at 0.1%.
ARMA_TARGET, OTHER_TARGET = (0.04, 0.06, 0.002), (0.035, 0.065, 0.003)


def within(rates: np.ndarray, target: tuple[float, float, float]) -> bool:
    return bool(target[0] <= rates[0] <= target[1] and rates[1] <= target[2])


def averaged(draws: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Each measure's mean over designs, and its standard error under the name `MEASURE se`."""
    stacks = {name: np.array([draw[name] for draw in draws if name in draw]) for name in draws[0]}
    errors = {f"{name} se": x.std(axis=0, ddof=1) / len(x) ** 0.5 for name, x in stacks.items()}
    return {name: stack.mean(axis=0) for name, stack in stacks.items()} | errors


def synthetic_cell(noise: str, setting: Setting) -> dict:
    kind, parameters = NOISES[noise]
    rng = np.random.default_rng([list(NOISES).index(noise), SETTINGS.index(setting)])
    draws = []
    for number in range(DESIGNS):
        runs = [null_run(kind, parameters, setting, SERIES, rng) for _ in range(setting.runs)]
        draws.append(false_positives(runs, peer=number < PEER_DESIGNS))
        if setting.runs == 1 and kind != "mixed":
            draws[-1]["recovery"] = recovery(runs[0], kind, parameters)
    cell = averaged(draws)
    target = OTHER_TARGET if kind in ("1/f", "respiratory") else ARMA_TARGET
    met = within(cell["t"], target) and within(cell["F"], target)
    if "recovery" in cell:
        power, ratio, coverage = cell["recovery"]
        met &= power >= (0.95 if setting.volumes >= 300 else 0.9) and 0.94 <= coverage <= 0.96
        met &= abs(ratio - 1) < 0.01
    return {"noise": noise, "setting": setting, "met": met} | cell


def rest_datasets(folder: Path) -> dict[str, tuple[list[np.ndarray], float]]:
    hcp = [loadmat(path)["tc"].T for path in sorted(folder.glob("rest-neurolib/hcp/*/*.mat"))]
    first, second = (np.load(folder / f"rest-abide-slices/Dat{k}.derived.npz") for k in (1, 2))
    return {
        "HCP: 4 subjects, 94 regions, 1,200 volumes, TR 0.72": (hcp, 0.72),
        "ABIDE 1: one slice, 193 volumes, TR 1.5": ([first["bold"]], 1.5),
        "ABIDE 2: one slice, 145 volumes, TR 2": ([second["bold"]], 2.0),
    }


def real_cell(name: str, subjects: list[np.ndarray], tr: float, design: str, count: int) -> dict:
    rng = np.random.default_rng(0)
    draws = [
        false_positives([gf.Run(data, random_events(design, len(data) * tr, rng), tr=tr)])
        for data in subjects
        for _ in range(count)
    ]
    cell = averaged(draws)
    met = within(cell["t"], OTHER_TARGET) and within(cell["F"], OTHER_TARGET)
    return {"noise": name, "setting": design, "met": met} | cell


def span(cells: pd.DataFrame, measure: str, index: int, digits: int) -> str:
    values = 100 * np.array(cells[measure].dropna().tolist())[:, index]
    return f"{values.min():.{digits}f}–{values.max():.{digits}f}"


def rate_columns(describe) -> list[str]:
    return [f"{describe(test, 0, 1)}, {describe(test, 1, 2)}" for test in ("t", "F", "nilearn")]


def short_name(name: object) -> str:
    return re.sub(r" volumes|(?<=, )(24|10%) ", "", str(name))


def synthetic_table(cells: pd.DataFrame, by: str) -> str:
    rows = [
        [short_name(name), *rate_columns(lambda *column, group=group: span(group, *column))]
        for name, group in cells.groupby(by, sort=False)
    ]
    return markdown_table([by.capitalize(), *RATE_HEADER], rows)


def recovery_table(cells: pd.DataFrame) -> str:
    cells = cells.dropna(subset="recovery")
    rows = [
        [f"{volumes:,}", *(span(group, "recovery", index, 1) for index in range(3))]
        for volumes, group in cells.groupby(cells["setting"].map(lambda s: s.volumes))
    ]
    header = ["Volumes", "Power, % of the ideal", "Estimate, % of the truth", "95% intervals cover"]
    return markdown_table(header, rows)


def real_table(cells: pd.DataFrame) -> str:
    def with_error(cell: dict, test: str, level: int, digits: int) -> str:
        return f"{100 * cell[test][level]:.{digits}f}±{100 * cell[f'{test} se'][level]:.{digits}f}"

    rows = [
        [
            f"{cell['noise'].partition(':')[0]}, {cell['setting']}",
            *rate_columns(lambda *c, cell=cell: with_error(cell, *c)),
        ]
        for cell in cells.to_dict("records")
    ]
    return markdown_table(["Data", *RATE_HEADER], rows)


RATE_HEADER = ["t", "F", "nilearn's t"]


def draw(cells: pd.DataFrame, path: Path) -> None:
    names = list(dict.fromkeys(cells["noise"]))
    rows = cells["noise"].map(names.index).to_numpy()
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for level, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        nominal = (5, 0.1)[level]
        for test, label, colour, shift in (
            ("t", "glmfmri", "#0072B2", -0.15),
            ("nilearn", "nilearn, AR(1)", "#D55E00", 0.15),
        ):
            rate = 100 * np.array(cells[test].tolist())[:, level]
            axes.plot(
                np.maximum(rate, 0.01), rows + shift, "o", c=colour, alpha=0.6, ms=5, label=label
            )
        axes.axvline(nominal, color="black", linewidth=1, zorder=0)
        axes.set(xscale="log", xlabel=f"True nulls rejected at p < {nominal / 100:g} (%)")
        ticks = [(2, 3, 5, 10, 20, 40), (0.01, 0.1, 1, 10)][level]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    axes.set_yticks(range(len(names)), [n.split(":")[0] + " rest" * (":" in n) for n in names])
    axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def section(synthetic: pd.DataFrame, real: pd.DataFrame) -> str:
    errors = 100 * np.array(synthetic["t se"].tolist()).mean(axis=0)
    mixed = synthetic[synthetic["noise"].map(lambda name: NOISES[name][0] == "mixed")]
    missed = [
        f"{cell['noise']}; {cell['setting']}"
        for cell in pd.concat([synthetic, real]).to_dict("records")
        if not cell["met"]
    ]
    return f"""
## First-level p-values

`python -m validation.noise` gives the percentage of true nulls rejected at 5%, then at 0.1%, by
the defaults and by nilearn's AR(1).

![False positives of glmfmri and nilearn](figures/noise.png)

**Real rest** gets {REAL_DESIGNS} random designs of each kind for each subject. The target is
3.5–6.5% and at most 0.3%.

{real_table(real)}

**Simulated noise** of each kind is run in each setting, on {DESIGNS} designs of {SERIES:,} series.
Ranges are over cells, whose standard errors are about {errors[0]:.2f} and {errors[1]:.2f}. The
target is 4–6% and 0.2%, or as above for the last two noises.

{synthetic_table(synthetic, "noise")}

Settings give the TR and volumes; some have 24 confounds, or 10% of volumes censored.

{synthetic_table(synthetic, "setting")}

Voxels borrow strength, so unusual ones are less exact: where ρ runs from 0 to 0.7, those with 0.7
reject {span(mixed, "last of eight", 0, 1)}%.

**Power** is for an effect that GLS with the true covariance finds 80% of the time. The target is
90% of that at 100 volumes and 95% from 300, with 94–96% coverage.

{recovery_table(synthetic)}

Missed: {" / ".join(missed) or "none"}.
"""


def main() -> int:
    if not (folder := os.environ.get("GLMFMRI_TEST_DATA")):
        sys.exit("Set GLMFMRI_TEST_DATA to the folder that holds the resting data.")

    def shown(cell: dict) -> dict:
        figures = [np.round(100 * cell[k], 2) for k in ("t", "F", "recovery") if k in cell]
        print(cell["noise"], cell["setting"], *figures, "" if cell["met"] else "MISSED", flush=True)
        return cell

    real = pd.DataFrame(
        shown(real_cell(name, *data, design, REAL_DESIGNS))
        for name, data in rest_datasets(Path(folder)).items()
        for design in ("block", "event")
    )
    synthetic = pd.DataFrame(shown(synthetic_cell(n, s)) for n in NOISES for s in SETTINGS)
    draw(pd.concat([real, synthetic]), DOCS / "figures/noise.png")
    write_section("noise", section(synthetic, real))
    return int(not (real["met"].all() and synthetic["met"].all()))


if __name__ == "__main__":
    sys.exit(main())
