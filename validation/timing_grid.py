"""The timing check over run lengths, numbers of runs and conditions, signal and confounds.

Each length and number of runs has 12 cells: 1, 3 or 6 conditions, with and without a response, and
with and without artefacts and 24 motion confounds. Voxels are 12 mm, with noise that is smooth over
18 mm. Studies differ in design (blocks in random or fixed order, or trials), in noise (white,
AR(1), AR(1) plus white, or 1/f), in the response's size (fourfold) and in its delay (±1 s). Each
gives RUNS_IN_A_STUDY fits, so fits of several runs share runs and are not independent. The check is
called directly, with the simulated spikes censored.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.study import SimulatedRun
from glmfmri.glm.checks.scan import Scan, scan_run
from glmfmri.glm.checks.timing import check_timing
from glmfmri.glm.run_fit import FactoredDesign

VOLUMES, RUNS, CONDITIONS = (60, 120, 300), (1, 2, 4, 8), (1, 3, 6)
RUNS_IN_A_STUDY = 10
OFFSET = 4.0  # seconds: two TRs
DESIGNS = (
    {"design": "block", "duration": 10, "interval": (4, 8), "effect": 2},
    {"design": "event", "effect": 6},
    {"design": "block", "order": "fixed", "duration": 8, "interval": (8, 8), "effect": 2},
)
NOISES = ("ar1+white", "ar1", "1/f", "white")
STRENGTHS = (1.0, 0.5, 2.0, 0.75, 1.5)


def outcomes(studies: int) -> pd.DataFrame:
    """A row per fit: its cell, whether the onsets were off, and what the check saw and said."""
    cells = itertools.product(VOLUMES, CONDITIONS, (False, True), (False, True), range(studies))
    rows = [row for seed, cell in enumerate(cells, 1000) for row in _one_study(*cell, seed)]
    return pd.DataFrame(rows)


def _one_study(
    volumes: int, conditions: int, signal: bool, confounds: bool, number: int, seed: int
) -> Iterator[dict]:
    rng = np.random.default_rng(seed)
    design = DESIGNS[number % len(DESIGNS)]
    study = simulate_study(
        **design | {"effect": design["effect"] * STRENGTHS[number % 5] if signal else 0},
        runs=RUNS_IN_A_STUDY,
        volumes=volumes,
        conditions=tuple("abcdef"[:conditions]),
        voxel_size=12,
        noise=NOISES[number % len(NOISES)],
        noise_fwhm=18,
        noise_variation=0.5,
        artefacts=confounds,
        delay=rng.uniform(-1, 1),
        delay_sd=0,
        seed=seed,
    )
    runs = study.runs(1)
    cell = {"volumes": volumes, "conditions": conditions, "signal": signal, "confounds": confounds}
    for offset in (0, OFFSET * (-1) ** number) if signal else (0,):
        scans = [_scan(run, offset, confounds) for run in runs]
        # Each fit takes a stretch of the study's runs, so that a run is scanned only once.
        for count, first in itertools.product(RUNS, range(len(scans))):
            checks = check_timing((scans + scans)[first : first + count])
            yield cell | {
                "runs": count,
                "study": number,
                "is_off": offset != 0,
                "seen": checks.timing is not None and checks.timing.best_shift is not None,
                "warned": bool(checks.warnings),
            }


def _scan(run: SimulatedRun, offset: float, confounds: bool) -> Scan | None:
    """With `confounds`, the model has 24 of motion, and censors the bright volumes and spikes."""
    events = run.events.assign(onset=run.events["onset"] + offset)
    motion, censor = None, None
    if confounds:
        both = np.hstack([run.motion, run.motion.diff().fillna(0)])
        motion, censor = np.hstack([both, both**2]), [0, 1, *run.truth.spikes]
    design = gf.design_matrix(events, run.tr * np.arange(len(run.data)), motion, censor=censor)
    return scan_run(FactoredDesign.of(design), run.data - run.data[2])
