"""Calibration and power of the default noise model.

t is two-sided, for `a` and `a - b`, and F tests both conditions. nilearn runs its default AR(1)
model on up to 1,000 series of the real data. The noise model assumes none of the simulated forms.
Power and coverage are measured in the single-run cells. A rate at 5% also fails if it is under 4%
by more than chance, since such a test would waste power.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from scipy.io import loadmat

import glmfmri as gf
from validation.data import data_folder
from validation.noise_trials import (
    EFFECT_FOR_80_PERCENT,
    Setting,
    as_text,
    false_positives,
    holds,
    null_run,
    random_events,
    recovery,
)
from validation.page import DOCS, Default, Section, markdown_table
from validation.rates import FALSE_ALARM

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
DESIGNS, SERIES, REAL_FITS = 3, 2000, 80
LARGE = Setting(2, 100, "block", confounds=True)
LARGE_FITS, LARGE_SERIES = 200, 30_000
TESTS = ("t", "F")


@dataclass(frozen=True)
class Cell:
    """Independent fits of one kind of data. Each has its figures, by the name of the measure."""

    noise: str
    setting: Setting | str
    fits: list[dict[str, np.ndarray]]

    def __getitem__(self, measure: str) -> list[np.ndarray]:
        return [fit[measure] for fit in self.fits if measure in fit]

    def __str__(self) -> str:
        return f"{self.noise.partition(':')[0]}, {self.setting}"

    def mean(self, measure: str) -> np.ndarray:
        return np.mean(self[measure], axis=0)


def synthetic_cell(noise: str, setting: Setting) -> Cell:
    kind, parameters = NOISES[noise]
    rng = np.random.default_rng([list(NOISES).index(noise), SETTINGS.index(setting)])
    fits = []
    for _ in range(DESIGNS):
        runs = [null_run(kind, parameters, setting, SERIES, rng) for _ in range(setting.runs)]
        fits.append(false_positives(runs))
        if setting.runs == 1 and kind != "mixed":
            fits[-1]["recovery"] = recovery(runs[0], kind, parameters)
    return Cell(noise, setting, fits)


def large_cell() -> Cell:
    """The more voxels a map has, the farther out in the tail FDR reads it."""
    rng = np.random.default_rng(0)
    runs = (null_run("mixed", {}, LARGE, LARGE_SERIES, rng) for _ in range(LARGE_FITS))
    return Cell("Large maps", LARGE, [false_positives([run]) for run in runs])


def recovers(cell: Cell, cells: int) -> bool:
    """Whether power, bias and coverage meet their targets, within chance over `cells` cells."""
    power, ratio, coverage = cell.mean("recovery")
    margin = stats.norm.isf(FALSE_ALARM / (5 * cells)) / np.sqrt(DESIGNS * SERIES)
    least_power = 0.95 if cell.setting.volumes >= 300 else 0.9
    return bool(
        power >= least_power - margin * np.sqrt(0.8 * 0.2) / 0.8
        and abs(ratio - 1) <= margin / EFFECT_FOR_80_PERCENT / np.sqrt(least_power)
        and abs(coverage - 0.95) <= margin * np.sqrt(0.95 * 0.05) + 0.005
    )


def rest_datasets(folder: Path) -> dict[str, tuple[list[np.ndarray], float]]:
    hcp = [loadmat(path)["tc"].T for path in sorted(folder.glob("rest-neurolib/hcp/*/*.mat"))]
    first, second = (np.load(folder / f"rest-abide-slices/Dat{k}.derived.npz") for k in (1, 2))
    return {
        "HCP: 4 subjects, 94 regions, 1,200 volumes, TR 0.72": (hcp, 0.72),
        "ABIDE 1: one slice, 193 volumes, TR 1.5": ([first["bold"]], 1.5),
        "ABIDE 2: one slice, 145 volumes, TR 2": ([second["bold"]], 2.0),
    }


def real_cell(name: str, subjects: list[np.ndarray], tr: float, design: str) -> Cell:
    rng = np.random.default_rng(0)
    fits = [
        false_positives([gf.Run(data, random_events(design, len(data) * tr, rng), tr=tr)], True)
        for data in subjects
        for _ in range(REAL_FITS // len(subjects))
    ]
    return Cell(name, design, fits)


def grouped(cells: list[Cell], by: str) -> dict[str, list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(str(getattr(cell, by)), []).append(cell)
    return groups


def pooled(name: str, cells: list[Cell]) -> Cell:
    return Cell(name, "pooled", [fit for cell in cells for fit in cell.fits])


def span(cells: list[Cell], measure: str, index: int) -> str:
    values = [100 * cell.mean(measure)[index] for cell in cells]
    return f"{min(values):.1f}–{max(values):.1f}"


def synthetic_table(cells: list[Cell], by: str) -> str:
    rows = []
    for name, group in grouped(cells, by).items():
        rows.append([re.sub(r" volumes|(?<=, )(24|10%) ", "", name)])
        for test in TESTS:
            _, strict, findings = 100 * pooled(name, group).mean(test)
            rows[-1].append(f"{span(group, test, 0)}, {strict:.2f}, {findings:.0f}")
    return markdown_table([by.capitalize(), *TESTS], rows)


def recovery_table(cells: list[Cell]) -> str:
    rows = []
    for volumes in sorted({cell.setting.volumes for cell in cells}):
        group = [cell for cell in cells if cell.setting.volumes == volumes and cell["recovery"]]
        rows.append([f"{volumes:,}", *(span(group, "recovery", index) for index in range(3))])
    header = ["Volumes", "Power, % of the ideal", "Estimate, % of the truth", "95% intervals cover"]
    return markdown_table(header, rows)


def draw(cells: list[Cell], path: Path) -> None:
    names = list(grouped(cells, "noise"))
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for level, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        nominal = (5, 0.1)[level]
        for test, label, colour, shift in (
            ("t", "glmfmri", "#0072B2", -0.15),
            ("nilearn", "nilearn, AR(1)", "#D55E00", 0.15),
        ):
            tried = [cell for cell in cells if cell[test]]
            rates = np.maximum([100 * cell.mean(test)[level] for cell in tried], 0.01)
            rows = [names.index(cell.noise) + shift for cell in tried]
            axes.plot(rates, rows, "o", c=colour, alpha=0.6, ms=5, label=label)
        axes.axvline(nominal, color="black", linewidth=1, zorder=0)
        axes.set(xscale="log", xlabel=f"True nulls rejected at p < {nominal / 100:g} (%)")
        ticks = [(4, 5, 7, 10, 14), (0.01, 0.1, 1)][level]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    axes.set_yticks(range(len(names)), [n.split(":")[0] + " rest" * (":" in n) for n in names])
    axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def section(synthetic: list[Cell], real: list[Cell], large: Cell) -> str:
    real_rows = [[cell, *(as_text(cell[test]) for test in (*TESTS, "nilearn"))] for cell in real]
    mixed = [cell for cell in synthetic if NOISES[cell.noise][0] == "mixed"]
    unusual = 100 * pooled("Mixed", mixed).mean("last of eight")
    return f"""
## First-level p-values

A subject's t and F tests are fitted with the default noise model. Each cell has
[the three rates](#how-to-read-this-page).

![False positives of glmfmri and nilearn](figures/noise.png)

**Real rest** gets {REAL_FITS} made-up designs in each row, of blocks or of brief events. nilearn
fits the same designs with its default noise model, AR(1).

{markdown_table(["Data", *TESTS, "nilearn's t"], real_rows)}

**Simulated noise** of {len(NOISES)} kinds is fitted in {len(SETTINGS)} settings, each with
{DESIGNS} designs of {SERIES:,} series. ρ is the correlation of one volume's noise with the next's.
The first rate is given as a range over the settings.

{synthetic_table(synthetic, "noise")}

Here are the same fits by setting, with ranges over the kinds of noise. A setting is the TR, the
number of volumes and the design. Some have 24 confounds, or 10% of their volumes censored.

{synthetic_table(synthetic, "setting")}

**Unusual voxels** are less exact, because each voxel's noise model borrows from the others. Where ρ
runs from 0 to 0.7, those with 0.7 have p < 0.05 in {unusual[0]:.1f}% and p < 0.001 in
{unusual[1]:.2f}%. That matters most in large maps, which FDR reads farther out in the tail.
{LARGE_FITS} fits of {LARGE_SERIES:,} such series ({LARGE}) give
{as_text(large["t"])} for t, and {as_text(large["F"])} for F.

**Power** is compared with an ideal test that knows the true noise, for an effect that the ideal
test finds 80% of the time at p < 0.05. Cells are ranges over noises and settings.

{recovery_table(synthetic)}
"""


def validate() -> Section:
    real = [
        real_cell(name, *data, design)
        for name, data in rest_datasets(data_folder()).items()
        for design in ("block", "event")
    ]
    large = large_cell()
    synthetic = [synthetic_cell(noise, setting) for noise in NOISES for setting in SETTINGS]
    # Pooled cells show a small excess, and too many findings, which three fits cannot.
    groups = grouped(synthetic, "noise") | grouped(synthetic, "setting")
    groups |= {"Simulated noise": synthetic, "Real rest": real}
    by_spread = [*real, large, *(pooled(*group) for group in groups.items())]
    judged = [(cell, None) for cell in by_spread] + [(cell, SERIES) for cell in synthetic]
    missed = [
        f"{cell}, {test}"
        for cell, series in judged
        for test in TESTS
        if not holds(cell[test], len(TESTS) * len(judged), series)
    ]
    planted = [cell for cell in synthetic if cell["recovery"]]
    missed += [f"{cell}, power" for cell in planted if not recovers(cell, len(planted))]
    draw([*real, *synthetic], DOCS / "figures/noise.png")
    defaults = [
        Default(f"A subject's {test}", name, pooled(name, groups[name]).mean(test))
        for test in TESTS
        for name in ("Real rest", "Simulated noise")
    ]
    defaults.append(
        Default("A subject's t, in a large map", "Voxels of unlike noise", large.mean("t"))
    )
    return Section(section(synthetic, real, large), defaults, missed)
