"""The real runs on which the learnt response is measured."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

import glmfmri as gf


@dataclass(frozen=True)
class Rest:
    """Each subject's series are (volumes, voxels), with a mean of 0 and an SD of 1."""

    name: str
    subjects: list[np.ndarray]
    tr: float


@dataclass(frozen=True)
class TaskData:
    name: str
    runs: list[gf.Run]
    contrasts: list[str]
    least_counts: dict[str, int] = field(default_factory=dict)
    """The voxels that a contrast should find, where the canonical response finds few."""


def rest_sets(folder: Path) -> list[Rest]:
    def standardised(series: np.ndarray) -> np.ndarray:
        series = series[:, series.std(axis=0) > 0]
        return (series - series.mean(axis=0)) / series.std(axis=0)

    def arrays(pattern: str) -> list[np.ndarray]:
        return [standardised(np.load(path)["bold"]) for path in sorted(folder.glob(pattern))]

    regions = [loadmat(path)["tc"].T for path in sorted(folder.glob("rest-neurolib/hcp/*/*.mat"))]
    return [
        Rest("HCP regions", [standardised(series) for series in regions], 0.72),
        Rest("HCP parcels", arrays("rest-hcp-parcels/*.npz"), 0.72),
        Rest("ABIDE 1", arrays("rest-abide-slices/Dat1*.npz"), 1.5),
        Rest("ABIDE 2", arrays("rest-abide-slices/Dat2*.npz"), 2.0),
    ]


def task_sets(folder: Path) -> Iterator[TaskData]:
    haxby = [
        gf.Run(run / "bold_1slice.nii.gz", run / "bold_events.tsv", run / "bold_moest.txt")
        for run in sorted((folder / "haxby/openfmri/sub001/BOLD").iterdir())
    ]
    yield TaskData("Haxby", haxby, ["house - face"], {"house - face": 75})

    fsl = folder / "fsl-audiovisual"
    run = gf.Run(fsl / "filtered_func_data.nii.gz", fsl / "events.derived.tsv", tr=3)
    yield TaskData("FSL audiovisual", [run], ["auditory", "visual"], {"auditory": 150})

    pyhrf = folder / "pyhrf-localizer"
    bold = pyhrf / "real_data_vol_4_regions_BOLD.nii.gz"
    run = gf.Run(bold, pyhrf / "paradigm_loc_av.csv", tr=2.4)
    yield TaskData("pyhrf", [run], ["audio", "video", "audio - video"])

    yield TaskData("MSC motor", motor_runs(folder), ["RHand", "RFoot", "Tongue", "RHand - LHand"])

    forrest = folder / "forrest-localizer"
    run = gf.Run(forrest / "bold.derived.nii.gz", forrest / "events.tsv", tr=2)
    yield TaskData("StudyForrest", [run], ["face", "house - face", "body - scramble"])


def motor_runs(folder: Path) -> list[gf.Run]:
    return [
        gf.Run(
            np.load(folder / f"msc-motor/motor{number}-3k-LH.derived.npz")["bold"],
            pd.read_csv(folder / f"msc-motor/motor{number}-events.tsv", sep="\t"),
            tr=2.2,
        )
        for number in (1, 2)
    ]
