"""One subject's family-wise error, over made-up designs on real voxel data.

Half of the designs are blocks and half events. A run's real task is among its confounds. Each fit
has NULL_MAPS null maps, with clusters formed at p = 0.001.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

import glmfmri as gf
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import permutation_test
from validation.data import data_folder
from validation.noise_trials import as_text, holds, null_figures, random_events, two_sided
from validation.page import Default, Section, markdown_table
from validation.permutations import ALPHA, TESTS
from validation.rates import limit

DESIGNS, NULL_MAPS, FWHM_VOXELS = 90, 59, 3
LEAST_ERROR = 0.03  # a test whose error is below this wastes power
CONTRASTS = {"t": "a - b", "F": ["a", "b"]}


@dataclass(frozen=True)
class Subject:
    """Each run is (x, y, z, volumes). Its real task, if it has one, is among its confounds."""

    runs: list[np.ndarray]
    confounds: list[pd.DataFrame | None]
    mask: np.ndarray
    tr: float

    def smoothed(self) -> "Subject":
        sigma = FWHM_VOXELS / 2.355
        runs = [ndimage.gaussian_filter(run, sigma, axes=(0, 1, 2)) for run in self.runs]
        return replace(self, runs=runs)


def abide(folder: Path, number: int, tr: float) -> Subject:
    bold = np.load(folder / f"Dat{number}.derived.npz")["bold"]
    mask = nib.load(folder / f"Dat{number}_mask.nii.gz").get_fdata().T[:, :, None] > 0
    run = np.zeros((*mask.shape, len(bold)), np.float32)
    run[mask] = bold.T
    return Subject([run], [None], mask & (run.std(axis=-1) > 0), tr)


def with_task(runs: list[gf.Run], tr: float, hrf: str = "spm + derivative") -> Subject:
    fit = gf.fit_glm(runs, hrf=hrf)
    tasks = [design.frame[list(design.task_columns)] for design in fit.designs]
    confounds = [task.reset_index(drop=True).add_prefix("real_") for task in tasks]
    series = [nib.load(run.bold).get_fdata(dtype=np.float32) for run in runs]
    return Subject(series, confounds, fit.space.mask, tr)


def subjects(folder: Path) -> dict[str, Subject]:
    rest, pyhrf = folder / "rest-abide-slices", folder / "pyhrf-localizer"
    haxby = [
        gf.Run(run / "bold_1slice.nii.gz", run / "bold_events.tsv")
        for run in sorted((folder / "haxby/openfmri/sub001/BOLD").iterdir())[:3]
    ]
    localizer = pyhrf / "real_data_vol_4_regions_BOLD.nii.gz", pyhrf / "paradigm_loc_av.csv"
    return {
        "ABIDE 1, a slice at rest": abide(rest, 1, 1.5),
        "ABIDE 2, a slice at rest": abide(rest, 2, 2.0),
        "Haxby, a slice, 3 runs, mistimed": with_task(haxby, 2.5),
        "pyhrf, 4 regions in 3D": with_task([gf.Run(*localizer, tr=2.4)], 2.4),
        "Haxby, with the learnt response": with_task(haxby, 2.5, hrf="auto"),
    }


def null_fits(subject: Subject, designs: range) -> np.ndarray:
    """(designs, contrasts, figures). Blocks and events alternate.

    The figures are whether each of `TESTS` finds anything, and then the default's `null_figures`.
    """
    neighbours = Neighbours.of_voxels(np.argwhere(subject.mask))
    series = [np.ascontiguousarray(run[subject.mask].T) for run in subject.runs]
    figures = []
    for number in designs:
        rng, kind = np.random.default_rng(number), ("block", "event")[number % 2]
        runs = [
            gf.Run(one, random_events(kind, len(one) * subject.tr, rng), confounds, tr=subject.tr)
            for one, confounds in zip(series, subject.confounds, strict=True)
        ]
        fit = gf.fit_glm(runs)
        options = InferenceOptions(permutations=NULL_MAPS, tfce=True, seed=number)
        for spec in CONTRASTS.values():
            result = permutation_test(fit.permutable(spec), options, neighbours)
            figures += [np.nanmin(result.tests[name].p) <= ALPHA for name in TESTS]
            contrast = fit.contrast(spec)
            figures += [
                *null_figures(two_sided(contrast.p) if contrast.kind == "t" else contrast.p)
            ]
    return np.reshape(figures, (len(designs), len(CONTRASTS), -1))


def row_holds(fits: np.ndarray, rows: int) -> bool:
    """Whether every test of `null_fits` holds within chance, in a table of so many `rows`."""
    errors, cells = fits[..., : len(TESTS)].mean(axis=0), rows * len(CONTRASTS)
    highest = limit(ALPHA, len(fits), 2 * cells * len(TESTS))
    lowest = 1 - limit(1 - LEAST_ERROR, len(fits), 2 * cells * len(TESTS))
    defaults = fits[..., len(TESTS) :].swapaxes(0, 1)
    is_calibrated = all(holds(figures, cells) for figures in defaults)
    return is_calibrated and lowest <= errors.min() and errors.max() <= highest


def row(name: str, fits: np.ndarray) -> list[object]:
    errors = 100 * fits[..., : len(TESTS)].mean(axis=0)
    permuted = [", ".join(f"{error:.1f}" for error in of_contrast) for of_contrast in errors]
    return [name, len(fits), *permuted, *map(as_text, fits[..., len(TESTS) :].swapaxes(0, 1))]


def validate() -> Section:
    groups: dict[str, np.ndarray] = {}
    for index, (name, subject) in enumerate(subjects(data_folder()).items()):
        seeds = range(2 * index * DESIGNS, 2 * (index + 1) * DESIGNS)
        groups[name] = np.vstack(
            [null_fits(subject, seeds[:DESIGNS]), null_fits(subject.smoothed(), seeds[DESIGNS:])]
        )
    of_t = np.vstack([*groups.values()])[:, 0].mean(axis=0)
    plain, smoothed = np.split(np.array([*groups.values()]), 2, axis=1)
    groups |= {"**Not smoothed**": np.vstack(plain), "**Smoothed**": np.vstack(smoothed)}
    missed = [name for name, fits in groups.items() if not row_holds(fits, len(groups))]
    header = ["Data", "Fits", "t, permuted", "F, permuted", "t, default", "F, default"]
    text = f"""
## Permutation tests of one subject

Made-up designs are fitted to real voxels, half as they are and half smoothed by {FWHM_VOXELS}
voxels. The "permuted" cells give the percentage of fits with any finding by the maximum statistic,
by cluster mass and by threshold-free cluster enhancement (TFCE). The "default" cells give
[the three rates](#how-to-read-this-page) without permutations. The last two rows pool the data.

{markdown_table(header, [row(*group) for group in groups.items()])}

A run's real task is among its confounds. Haxby's published onsets are about 6 s late, so in the
mistimed row most of the real response stays in the data. Made-up blocks of a like rhythm pick it
up, and not all of that row's findings are errors of the test. The
[timing check](reference/checks.md) warns of those onsets, and the learnt response follows them.
"""
    default = Default("A subject's permutation test", "Real voxels", (np.nan, np.nan, of_t[0]))
    return Section(text, [default], missed)
