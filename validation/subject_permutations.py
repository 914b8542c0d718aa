"""One subject's family-wise error, over made-up designs on real voxel data.

    python -m validation.subject_permutations [--designs N] [--only WORD] [--hrf auto]

The data are under GLMFMRI_TEST_DATA.

Half of the designs are blocks and half events. A run's real task is among its confounds. Each fit
has NULL_MAPS null maps, with clusters formed at p = 0.001.
"""

import argparse
import os
import sys
import warnings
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
from validation.noise_trials import random_events
from validation.page import markdown_table, write_section
from validation.permutations import ALPHA, TESTS

NULL_MAPS, FWHM_VOXELS, LIMITS = 59, 3, (0.02, 0.07)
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


def with_task(runs: list[gf.Run], tr: float) -> Subject:
    fit = gf.fit_glm(runs, hrf="spm + derivative")
    tasks = [design.frame[list(design.task_columns)] for design in fit.designs]
    confounds = [task.reset_index(drop=True).add_prefix("real_") for task in tasks]
    series = [nib.load(run.bold).get_fdata(dtype=np.float32) for run in runs]
    return Subject(series, confounds, fit.space.mask, tr)


def subjects(folder: Path) -> dict[str, Subject]:
    rest, pyhrf = folder / "rest-abide-slices", folder / "pyhrf-localizer"
    haxby = sorted((folder / "haxby/openfmri/sub001/BOLD").iterdir())[:3]
    localizer = pyhrf / "real_data_vol_4_regions_BOLD.nii.gz", pyhrf / "paradigm_loc_av.csv"
    return {
        "ABIDE 1, a slice at rest": abide(rest, 1, 1.5),
        "ABIDE 2, a slice at rest": abide(rest, 2, 2.0),
        "Haxby, a slice, 3 runs": with_task(
            [gf.Run(run / "bold_1slice.nii.gz", run / "bold_events.tsv") for run in haxby], 2.5
        ),
        "pyhrf, 4 regions in 3D": with_task([gf.Run(*localizer, tr=2.4)], 2.4),
    }


def smallest_p(subject: Subject, designs: range, hrf: str) -> np.ndarray:
    """The smallest family-wise p, (designs, contrasts, tests). Blocks and events alternate."""
    neighbours = Neighbours.of_voxels(np.argwhere(subject.mask))
    series = [np.ascontiguousarray(run[subject.mask].T) for run in subject.runs]
    found = []
    for number in designs:
        rng, kind = np.random.default_rng(number), ("block", "event")[number % 2]
        runs = [
            gf.Run(one, random_events(kind, len(one) * subject.tr, rng), confounds, tr=subject.tr)
            for one, confounds in zip(series, subject.confounds, strict=True)
        ]
        fit = gf.fit_glm(runs, hrf=hrf)
        options = InferenceOptions(permutations=NULL_MAPS, tfce=True, seed=number)
        for spec in CONTRASTS.values():
            result = permutation_test(fit.permutable(spec), options, neighbours)
            found += [np.nanmin(result.tests[name].p) for name in TESTS]
    return np.reshape(found, (len(designs), len(CONTRASTS), len(TESTS)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--designs", type=int, default=130, help="for each subject")
    parser.add_argument("--only", default="", help="print subjects with this word; write nothing")
    parser.add_argument("--hrf", default="spm", help="with any other, nothing is written")
    given = parser.parse_args()
    os.environ.setdefault("GLMFMRI_THREADS", "1")  # the runs are too small for threads
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    chosen = subjects(Path(os.environ["GLMFMRI_TEST_DATA"])).items()
    rows, totals = [], []

    def add_row(name: str, p: np.ndarray) -> np.ndarray:
        rates = (p <= ALPHA).mean(axis=0).ravel()
        by_kind = rates.reshape(len(CONTRASTS), -1)
        rows.append([name, len(p), *(", ".join(f"{r:.1%}" for r in kind) for kind in by_kind)])
        print(*rows[-1], sep=" | ", flush=True)
        return rates

    found: dict[tuple[str, str], np.ndarray] = {}
    for index, (name, subject) in enumerate(chosen):
        if given.only in name:
            designs = range(index * given.designs, (index + 1) * given.designs)
            found[name, "Not smoothed"] = smallest_p(subject, designs, given.hrf)
            found[name, "Smoothed"] = smallest_p(subject.smoothed(), designs, given.hrf)
            add_row(name, np.vstack([found[name, "Not smoothed"], found[name, "Smoothed"]]))
    for state in "Not smoothed", "Smoothed":
        p = np.vstack([p for key, p in found.items() if key[1] == state])
        totals += [*add_row(f"**{state}**", p)]
    header = ["Data", "Fits", *CONTRASTS]
    text = f"""
### One subject

`python -m validation.subject_permutations` fits made-up designs to real voxels, as they are and
smoothed by {FWHM_VOXELS} voxels. Cells give the error of the maximum, cluster mass and TFCE.
The last two rows pool the data, with a target of {LIMITS[0]:.0%}–{LIMITS[1]:.0%}.

{markdown_table(header, rows)}
"""
    if not given.only and given.hrf == "spm":
        write_section("subject_permutations", text)
    return int(not all(LIMITS[0] <= rate <= LIMITS[1] for rate in totals))


if __name__ == "__main__":
    sys.exit(main())
