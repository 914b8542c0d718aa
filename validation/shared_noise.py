"""What runs gain by sharing each voxel's spectrum."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.datasets.haxby import haxby_to_bids
from glmfmri.glm import RunFit, assemble_fit, fit_run
from glmfmri.glm.fit import read_contrast
from validation.data import data_folder
from validation.noise import rest_datasets
from validation.noise_trials import (
    MIXED_RHOS,
    Setting,
    as_text,
    holds,
    null_figures,
    null_run,
    random_events,
    two_sided,
)
from validation.page import Default, Section, markdown_table

CONTRASTS = ("a", "b", "a - b")
HAXBY_SHIFT = -6.0
ROWS = 6


def fitted(
    series: np.ndarray, events: pd.DataFrame, tr: float, confounds: pd.DataFrame | None = None
) -> RunFit:
    design = gf.design_matrix(events, tr * np.arange(len(series)), confounds)
    mean = series.mean(axis=0, dtype=float)
    return fit_run((series - mean).astype(np.float32), mean, design)


def apart_and_shared(runs: Sequence[RunFit], specs: Sequence[str]) -> list[list[gf.Contrast]]:
    shared = assemble_fit(runs, None, "none")
    weights = [read_contrast(spec, shared.designs) for spec in specs]
    return [[fit.test(w) for w in weights] for fit in (replace(shared, runs=tuple(runs)), shared)]


class Row(NamedTuple):
    texts: list[object]
    shared: np.ndarray
    """(fits, 3): the `null_figures` with shared noise."""


def row(name: str, subjects: Iterable[Sequence[RunFit]], voxels: slice = slice(None)) -> Row:
    def figures(contrasts: list[gf.Contrast]) -> np.ndarray:
        """The `null_figures`, the degrees of freedom and the log variance."""
        dof = np.mean([np.nanmedian(contrast.dof) for contrast in contrasts])
        variance = np.nanmean(np.log([contrast.variance[voxels] for contrast in contrasts]))
        p = [two_sided(contrast.p[voxels]) for contrast in contrasts]
        return np.append(null_figures(*p), [dof, variance])

    fits = [[figures(side) for side in apart_and_shared(runs, CONTRASTS)] for runs in subjects]
    apart, shared = np.swapaxes(fits, 0, 1)
    texts = [
        name,
        len(fits),
        as_text(apart[:, :3]),
        as_text(shared[:, :3]),
        f"{apart[:, 3].mean():.0f}→{shared[:, 3].mean():.0f}",
        f"{np.expm1(np.mean(shared[:, 4] - apart[:, 4])):+.0%}",
    ]
    return Row(texts, shared[:, :3])


def with_made_up_designs(
    runs: Sequence[np.ndarray], tr: float, count: int, rng: np.random.Generator, confounds=None
) -> Iterator[list[RunFit]]:
    """`count` fits, with blocks and events in turn."""
    for kind in np.resize(["block", "event"], count):
        yield [
            fitted(series, random_events(kind, len(series) * tr, rng), tr, table)
            for series, table in zip(runs, confounds or [None] * len(runs), strict=True)
        ]


def rest_rows(folder: Path, rng: np.random.Generator) -> Iterator[Row]:
    parcels = [np.load(path)["bold"] for path in sorted(folder.glob("rest-hcp-parcels/*.npz"))]
    datasets = {"HCP parcels": (parcels, 0.72), **rest_datasets(folder)}
    for name, (subjects, tr) in datasets.items():
        pieces, count = (4, 80 // len(subjects)) if tr < 1 else (2, 60)
        fits = (
            runs
            for series in subjects
            for runs in with_made_up_designs(np.array_split(series, pieces), tr, count, rng)
        )
        yield row(f"{name.split(':')[0]} rest, cut into {pieces} runs", fits)


def haxby(folder: Path, rng: np.random.Generator) -> tuple[Row, list[float]]:
    """The row for made-up designs, and the degrees of freedom of a real contrast."""
    with tempfile.TemporaryDirectory() as scratch:
        data = haxby_to_bids(folder / "haxby" / "openfmri", scratch)
        files = (sorted(data.rglob(f"sub-*_{end}")) for end in ("bold.nii.gz", "events.tsv"))
        fit = gf.fit_glm([gf.Run(*pair) for pair in zip(*files, strict=True)])
        series = [fit.reread(index) for index in range(len(fit.runs))]
    events = [design.events[["onset", "duration", "trial_type"]] for design in fit.designs]
    real = [fitted(*pair, 2.5) for pair in zip(series, events, strict=True)]
    dof = [np.nanmedian(side[0].dof) for side in apart_and_shared(real, ["house - face"])]
    times = fit.designs[0].frame_times
    designs = [gf.design_matrix(table, times, onset_shift=HAXBY_SHIFT) for table in events]
    task = [design.frame[list(design.task_columns)] for design in designs]
    fits = with_made_up_designs(series, 2.5, 30, rng, task)
    return row("Haxby's 12 runs, with the real task as confounds", fits), dof


def simulated(rng: np.random.Generator) -> Row:
    def subject() -> list[RunFit]:
        runs = [null_run("mixed", {}, Setting(2, 100, "block"), 4000, rng) for _ in range(12)]
        return [fitted(run.bold, run.events, 2) for run in runs]

    last = slice(len(MIXED_RHOS) - 1, None, len(MIXED_RHOS))
    name = "12 simulated runs: voxels with ρ = 0.7 among 0 to 0.7"
    return row(name, (subject() for _ in range(6)), last)


def validate() -> Section:
    rng = np.random.default_rng(0)
    of_haxby, (apart, shared) = haxby(data_folder(), rng)
    rows = [*rest_rows(data_folder(), rng), of_haxby, simulated(rng)]
    header = ["Data", "Fits", "t, alone", "t, shared", "Degrees of freedom", "Variance"]
    section = f"""
## Runs that share their noise

By default a subject's runs share what they show of each voxel's noise. Made-up designs are fitted
with each run's noise model alone, and shared. Cells have [the three rates](#how-to-read-this-page).
The last two columns show what sharing does to the degrees of freedom and to the effect's variance.

{markdown_table(header, [texts for texts, _ in rows])}

The last row picks a map's most unusual voxels, which reject a little too often. It has few fits, so
its figures are rough.

Haxby's own `house - face` goes from {apart:.0f} to {shared:.0f} degrees of freedom. The gain is
modest because its voxels' noise differs widely, and each run says little at that contrast's
frequencies.
"""
    rates = np.vstack([of_real.shared for of_real in rows[:-1]]).mean(axis=0)
    default = Default("A subject's t, over several runs", "Real rest and Haxby's runs", rates)
    missed = [str(texts[0]) for texts, figures in rows if not holds(figures, ROWS)]
    return Section(section, [default], missed)
