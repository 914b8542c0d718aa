"""Two groups with the same late response and unequal noise, under `hrf="auto"` and its remedy.

A fifth of the voxels respond, 1.5 s late on average and each up to 1 s more or less. The rates are
those of the groups' difference in these voxels. A study that is warned is fitted again as the
warning says. Fixed responses are quick to fit, so that advice is tried on further studies too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from validation.noise_trials import random_events, two_sided
from validation.null_maps import NullMaps
from validation.rates import margin
from validation.response_trials import planted

VOLUMES, VOXELS, RESPONDING, TR = 150, 600, 120, 2.0
GROUP_SIZE, NOISE_SDS, LATENCY = 12, {"quiet": 1.0, "noisy": 1.5}, 1.5
WEAK, STRONG = 3.7, 8.0
LEARNT_STUDIES, FIXED_STUDIES = 4, 24


@dataclass(frozen=True)
class Study:
    p: np.ndarray
    """(responding voxels,) of the groups' difference."""
    sizes: np.ndarray
    """(groups, subjects): each subject's mean effect over the true one."""
    is_warned: bool
    latencies: list[float]
    """Of the subjects whose curve was learnt."""


def run_study(size: float, seed: int, **options) -> Study:
    """Simulate both groups and fit them with these options."""
    rng, groups = np.random.default_rng(seed), np.repeat([*NOISE_SDS], GROUP_SIZE)
    delays = LATENCY + rng.choice([-1, 0, 0, 1], VOXELS)
    sizes, fits = size * (np.arange(VOXELS) < RESPONDING), []
    for group in groups:
        noise = NOISE_SDS[group] * simulate_noise("ar1+white", VOLUMES, VOXELS, TR, rng)
        run = gf.Run(100 + noise, random_events("event", VOLUMES * TR, rng), tr=TR)
        fits.append(gf.fit_glm(planted(run, sizes, delays, "ab"), scale="none", **options))
    contrasts = [fit.contrast("a") for fit in fits]
    fit = gf.fit_group(contrasts, pd.DataFrame({"group": groups}), "group")
    curves = [fit.response.subject for fit in fits if fit.response]
    return Study(
        two_sided(fit.contrast("quiet - noisy").p[:RESPONDING]),
        np.reshape([con.effect[:RESPONDING].mean() / size for con in contrasts], (2, -1)),
        any(notice.code == "unequal_learning" for notice in fit.notices),
        [curve.latency for curve in curves if curve.learnt],
    )


def group_rows(cells: int, missed: list[str]) -> Iterator[list[str]]:
    """A row for each way of fitting. Those that draw no warning must hold."""
    weak, strong = (
        [run_study(size, seed, hrf="auto") for seed in range(LEARNT_STUDIES)]
        for size in (WEAK, STRONG)
    )
    shifts = [round(np.median(study.latencies or [0]), 1) for study in weak]
    remedied = [
        run_study(WEAK, seed, hrf="spm", onset_shift=shift)
        for seed, shift in enumerate(islice(cycle(shifts), FIXED_STUDIES))
    ]
    cases = {"Weak, learnt": weak, "Weak, as the warning says": remedied, "Strong, learnt": strong}
    for name, studies in cases.items():
        nulls, warned = NullMaps([study.p for study in studies]), [s.is_warned for s in studies]
        quiet, noisy = np.hstack([study.sizes for study in studies])
        is_biased = abs(np.mean(quiet - noisy)) > margin(quiet - noisy, cells)
        if not all(warned) and (is_biased or not nulls.holds(cells)):
            missed.append(name)
        yield [
            name,
            f"{sum(warned)} of {len(studies)}",
            f"{quiet.mean():.0%}, {noisy.mean():.0%}",
            *nulls.cells(),
        ]
