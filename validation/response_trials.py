"""False positives and power of the learnt response, on one set of resting data at a time."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

import glmfmri as gf
from glmfmri.design import convolve_events, get_response
from validation.noise_trials import random_events, rates, two_sided
from validation.response_data import Rest

MOST_SERIES = 1200
STRICT = 0.001
GROUPS, GROUP_SIZE = 30, 10
SPM = get_response("spm").kernels[""]


def fit_quietly(runs: list[gf.Run], hrf: str = "auto", **options) -> gf.Fit:
    with warnings.catch_warnings(action="ignore", category=gf.GlmfmriWarning):
        return gf.fit_glm(runs, hrf=hrf, **options)


def rest_runs(
    rest: Rest, subject: int, design: str, rng: np.random.Generator, count: int = 1
) -> list[gf.Run]:
    """One subject's series, cut into `count` runs, each with a made-up design."""
    series = rest.subjects[subject % len(rest.subjects)]
    series = series[:, :: 1 + series.shape[1] // MOST_SERIES]
    if subject >= len(rest.subjects):  # so that a group's members share no mean effect
        series = series * rng.choice([-1, 1])
    return [
        gf.Run(part, random_events(design, len(part) * rest.tr, rng), tr=rest.tr)
        for part in np.array_split(series, count)
    ]


def planted(run: gf.Run, sizes: np.ndarray, delays: np.ndarray, conditions: str = "a") -> gf.Run:
    """Add SPM's response to these conditions, with each voxel's size and delay in seconds."""
    events = run.events[run.events["trial_type"].isin(list(conditions))]
    times, bold = run.tr * np.arange(len(run.bold)), run.bold.copy()
    for delay in np.unique(delays):
        column = convolve_events(events["onset"] + delay, events["duration"], times, SPM).sum(
            axis=1
        )
        bold[:, delays == delay] += np.outer(column, sizes[delays == delay])
    return replace(run, bold=bold)


def false_positives(
    subjects: list[list[gf.Run]], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The shares of true nulls rejected at 5% and 0.1%, in the subjects and in groups of them.

    That is with no response anywhere, and in the other voxels when a fifth respond, at about t = 6.
    Each subject's latency is then up to 4 s off, and each voxel's up to 2 s more.
    """
    count = subjects[0][0].bold.shape[1]
    responds = rng.random(count) < 0.2
    alone, among = [fit_quietly(runs) for runs in subjects], []
    for runs, fit in zip(subjects, alone, strict=True):
        sizes = 6 * np.sqrt(fit.contrast("a").variance) * responds
        delays = rng.uniform(-4, 4) + rng.choice([-2, -1, 0, 1, 2], count)
        among.append(fit_quietly([planted(run, sizes, delays, "ab") for run in runs]))
    # A group takes each of its members from any round of designs.
    rounds = rng.integers(len(subjects) // GROUP_SIZE, size=(GROUPS, GROUP_SIZE))
    groups = GROUP_SIZE * rounds + np.arange(GROUP_SIZE)
    found = {"learnt": np.mean([fit.response.subject.learnt for fit in alone])}
    for name, fits, nulls in (("alone", alone, np.ones(count, bool)), ("among", among, ~responds)):
        t = [[fit.contrast(spec) for fit in fits] for spec in ("a", "a - b")]
        found[f"{name} t"] = rates(np.array([two_sided(con.p[nulls]) for con in t[0] + t[1]]))
        found[f"{name} F"] = rates(np.array([fit.contrast(["a", "b"]).p[nulls] for fit in fits]))
        for method, chosen in (("ols", groups), ("mixed", groups[:4])):
            members = [[row[k] for k in group] for row in t for group in chosen]
            p = np.array([_group_p(contrasts, method)[nulls] for contrasts in members])
            found[f"{name} {method}"] = rates(p)
    # Where both conditions respond alike, their difference is null too.
    found["alike t"] = rates(np.array([two_sided(con.p[responds]) for con in t[1]]))
    return found


def _group_p(contrasts: list[gf.Contrast], method: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=gf.GlmfmriWarning):
        return two_sided(gf.fit_group(contrasts, method=method).contrast("mean").p)


def power(run: gf.Run, rng: np.random.Generator) -> pd.DataFrame:
    """Power at p < 0.001 and estimated over true size, in the fifth of voxels that respond.

    Sizes are set by the standard errors of the canonical fit to the resting data.
    """
    count, null = run.bold.shape[1], fit_quietly([run], "spm").contrast("a")
    responds, error = rng.random(count) < 0.2, np.sqrt(null.variance)
    dof = np.nanmedian(null.dof)
    noncentralities = np.linspace(4, 6, 201)
    powers = stats.nct.sf(stats.t.isf(STRICT / 2, dof), dof, noncentralities)
    mixed, is_odd = rng.choice([-2, 0, 2], count), rng.random(count) < 0.2
    # With few series, there might otherwise be nothing to count.
    responds[:2], is_odd[:2], mixed[:2] = True, True, (-2, 2)
    cases = {
        "early": (6, np.full(count, -2), responds),
        "late": (6, np.full(count, 2), responds),
        "mixed": (6, mixed, responds & (mixed != 0)),
        "minority": (6, np.where(is_odd, mixed, 0), responds & is_odd & (mixed != 0)),
        "canonical": (np.interp(0.8, powers, noncentralities), np.zeros(count), responds),
    }
    rows = {}
    for case, (t, delays, counted) in cases.items():
        sizes = t * error * responds
        for hrf in ("spm", "auto"):
            found = fit_quietly([planted(run, sizes, delays)], hrf).contrast("a")
            rows[case, hrf] = {
                "power": np.mean(two_sided(found.p[counted]) < STRICT),
                "size": np.mean(found.effect[counted] / sizes[counted]),
            }
    return pd.DataFrame(rows)
