"""Contrasts that something else confounds.

Response times: every voxel works for as long as each response takes, and the conditions differ in
nothing but speed. Seed's variance: every voxel follows a seed with a constant slope, each of the
seed's voxels is as noisy as its signal, and that signal swells in one condition. Noise is
independent between voxels, so they count as separate tests.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from glmfmri.datasets.response import event_responses
from validation.page import Default, Section, markdown_table
from validation.rates import HEADINGS, any_finding, limit

GROUPS, FEW, SUBJECTS, MAPS, VOXELS = 6, 2, 12, 10, 1000
VOLUMES, TR, SEED_VOXELS, TRIALS = 200, 2.0, 250, 80
TIMES = TR * np.arange(VOLUMES)
CELLS = 10  # the rates that have a limit


def timed_run(rng: np.random.Generator, gap: float) -> gf.Run:
    """Responses take 0.7 ± 0.15 s, and `gap` s longer in a. An event peaks at about 2 noise SDs."""
    is_slow = rng.permutation(TRIALS) < TRIALS / 2
    onsets = np.cumsum(rng.uniform(3, 6.5, TRIALS))
    seconds = (0.7 + gap * is_slow + 0.15 * rng.standard_normal(TRIALS)).clip(0.2)
    labels = np.where(is_slow, "a", "b")
    events = pd.DataFrame({"onset": onsets, "duration": 0.5, "trial_type": labels, "rt": seconds})
    signal = 14 * event_responses(onsets, seconds, TIMES).sum(axis=1)
    noise = simulate_noise("ar1", VOLUMES, VOXELS, TR, rng, rho=0.3)
    return gf.Run(100 + signal[:, None] + noise, events, tr=TR)


def swelling_seed(
    rng: np.random.Generator, swell: float, change: float = 0, voxels: int = VOXELS
) -> gf.Run:
    """SEED_VOXELS of a seed that is `swell` times as lively in a, then `voxels` that follow it.

    Their slope is 1, and `change` more in a.
    """
    labels = rng.permutation(np.resize(["a", "b"], 12))
    onsets = rng.uniform(0, 8) + 32.0 * np.arange(12)
    events = pd.DataFrame({"onset": onsets, "duration": 24.0, "trial_type": labels})
    steps = np.arange(-30, TIMES[-1])
    since = steps[:, None] - onsets[labels == "a"]
    in_a = ((since >= 0) & (since < 24)).any(axis=1)
    to_bold = event_responses(steps, np.ones(len(steps)), TIMES)
    to_bold /= np.linalg.norm(to_bold, axis=1).mean()
    neural = rng.standard_normal(len(steps)) * np.where(in_a, swell, 1)
    signals = to_bold @ np.column_stack([neural, neural * (1 + change * in_a)])
    data = np.repeat(signals, [SEED_VOXELS, voxels], axis=1)
    return gf.Run(100 + data + rng.standard_normal(data.shape), events, tr=TR)


def has_warning(result: gf.Contrast | gf.GroupFit) -> bool:
    return any(getattr(notice, "code", "").endswith("_differs") for notice in result.notices)


def measured(make: Callable[..., gf.Run], contrast: str, groups: int, **options: Any) -> pd.Series:
    """The group tests and the warnings, over `groups` of subjects whose runs come from `make`."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(groups):
        maps = [gf.fit_glm(make(rng), **options).contrast(contrast) for _ in range(SUBJECTS)]
        group = gf.fit_group(maps)
        mean = group.contrast("mean")
        p = 2 * np.minimum(mean.p, 1 - mean.p)[-VOXELS:]
        rows.append(
            {
                "effect": mean.effect[-VOXELS:].mean(),
                "5%": np.mean(p < 0.05),
                "0.1%": np.mean(p < 0.001),
                "any": np.mean([any_finding(part) for part in np.split(p, MAPS)]),
                "subjects warned": np.mean([has_warning(one) for one in maps]),
                "groups warned": has_warning(group),
            }
        )
    return pd.DataFrame(rows).astype(float).mean()


def timed(gap: float, groups: int, **options: Any) -> pd.Series:
    return measured(partial(timed_run, gap=gap), "a - b", groups, **options)


def coupled(swell: float, seed_size: int, groups: int, change: float = 0) -> pd.Series:
    make = partial(swelling_seed, swell=swell, change=change)
    return measured(make, "a:ppi - b:ppi", groups, ppi=np.arange(SEED_VOXELS + VOXELS) < seed_size)


def is_warned(figures: pd.Series) -> bool:
    return figures["groups warned"] == 1


def is_quiet(figures: pd.Series) -> bool:
    """The rule for response times warns by chance in 5% at most, and the seed's less often."""
    subjects_hold = figures["subjects warned"] <= limit(0.05, GROUPS * SUBJECTS, CELLS)
    return subjects_hold and figures["groups warned"] <= limit(0.05, GROUPS, CELLS)


def is_nominal(figures: pd.Series) -> bool:
    return (
        figures["5%"] <= limit(0.05, GROUPS * VOXELS, CELLS)
        and figures["0.1%"] <= limit(0.001, GROUPS * VOXELS, CELLS)
        and figures["any"] <= limit(0.05, GROUPS * MAPS, CELLS)
    )


def scenarios() -> Iterator[tuple[str, pd.Series, Callable[[pd.Series], bool]]]:
    """Each one's name, its figures, and what must be true of them."""
    yield "Equal response times", timed(0, GROUPS), is_quiet
    yield "100 ms slower", timed(0.1, FEW), is_warned
    yield "The same, with a modulator", timed(0.1, FEW, modulators=["rt"]), is_warned
    yield "The same, with `response_time`", timed(0.1, GROUPS, response_time="rt"), is_nominal
    yield "A steady seed of 1 voxel", coupled(1, 1, GROUPS), is_quiet
    yield "Its signal twice as large in one condition", coupled(2, 1, FEW), is_warned
    yield "The same, with a seed of 40 voxels", coupled(2, 40, FEW), is_warned
    yield f"The same, with {SEED_VOXELS} voxels", coupled(2, SEED_VOXELS, GROUPS), is_nominal
    real = coupled(2, SEED_VOXELS, FEW, change=0.5)
    yield "The same, and the slope rises by 0.5", real, lambda x: abs(x["effect"] - 0.5) < 0.1


def validate() -> Section:
    rows, missed, remedied = [], [], []
    for name, figures, holds in scenarios():
        shares = zip(100 * figures.iloc[1:], (1, 2, 0, 0, 0), strict=True)
        rows.append([name, f"{figures['effect']:.3f}", *(f"{x:.{n}f}" for x, n in shares)])
        if holds is is_nominal:
            remedied.append(figures[["5%", "0.1%", "any"]])
        if not holds(figures):
            missed.append(name)
    rates = [*HEADINGS, "Subjects warned", "Groups warned"]
    text = f"""
## Confounded contrasts

Two things can pass for a difference between conditions: unequal
[response times](reference/design.md#response-times), and a
[seed whose variance changes](reference/connectivity.md#a-seed-whose-variance-changes). This table
shows the false effects that they cause, how often glmfmri warns, and what its remedies leave. Only
the last row has a true effect.

A row has {FEW} or {GROUPS} groups of {SUBJECTS} subjects, and each group has {MAPS} maps of
{VOXELS // MAPS} responding voxels. After the mean effect come the group's
[three rates](#how-to-read-this-page), and the percentages warned. Chance differences in speed move
all of a subject's voxels together, so the first row is rough.

{markdown_table(["Study", "Effect", *rates], rows)}
"""
    name = "Confounded contrasts, after the remedy"
    return Section(text, [Default(name, "Simulated groups", np.mean(remedied, axis=0))], missed)
