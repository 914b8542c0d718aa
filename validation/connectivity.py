"""False positives and recovery of PPI and beta series.

Each null design has a random seed. The added response is twice as large in one condition as in the
other, and has twice the noise's SD. The parcels' designs are shared by all subjects, who have
GROUP_VOLUMES each. Subjects with planted coupling have 3 runs of 150 volumes.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.response import event_responses
from glmfmri.notices import as_notice
from validation.data import data_folder
from validation.noise import rest_datasets
from validation.noise_trials import random_events
from validation.page import Default, Section, markdown_table
from validation.rates import FALSE_ALARM, any_finding, limit

DESIGNS, GROUPS, SERIES, GROUP_VOLUMES, PLANTED_SUBJECTS = 20, 12, 200, 398, 8
DELAY, COUPLING = 1.5, 0.5
METHODS = ["PPI", "Beta series"]
NOMINAL = np.array([0.05, 0.001, 0.05])
MOST_WARNED = 0.01


class Outcome(NamedTuple):
    """Of one null subject or group."""

    rates: np.ndarray
    """(methods, 3): the shares rejected at 5% and at 0.1%, and 1 if the default FDR finds any."""
    is_warned: bool


def made_up_events(design: str, seconds: float, rng: np.random.Generator) -> pd.DataFrame:
    """A random design with enough blocks for a beta series."""
    while (events := random_events(design, seconds, rng))["trial_type"].value_counts().min() < 6:
        pass
    return events


def by_ppi(runs: list[gf.Run], seed: np.ndarray, first: str, second: str) -> gf.Contrast:
    return gf.fit_glm(runs, ppi=seed).contrast(f"{first}:ppi - {second}:ppi")


def by_series(runs: list[gf.Run], seed: np.ndarray, first: str, second: str) -> gf.Contrast:
    patterns = gf.fit_trials(runs, hrf="spm", denoise="none")
    return gf.beta_series(patterns, seed).contrast(f"{first} - {second}")


def null_contrasts(
    data: np.ndarray, tr: float, events: pd.DataFrame, seed: np.ndarray
) -> list[gf.Contrast]:
    """One for each of `METHODS`."""
    data = (data - data.mean(axis=0)) / data.std(axis=0)
    onsets, durations = events[["onset", "duration"]].to_numpy().T
    late = event_responses(onsets + DELAY, durations, tr * np.arange(len(data)))
    evoked = late @ np.where(events["trial_type"] == "a", 1, 0.5)
    run = gf.Run(data + 2 * evoked[:, None] / evoked.std(), events, tr=tr)
    return [method([run], seed, "a", "b") for method in (by_ppi, by_series)]


def outcome(contrasts: Sequence[gf.Contrast], notices: Sequence[str]) -> Outcome:
    """`notices` are those of the PPI, which comes first."""
    rates = []
    for contrast in contrasts:
        p = 2 * stats.norm.sf(np.abs(contrast.z[np.isfinite(contrast.z)]))
        rates.append([np.mean(p < NOMINAL[0]), np.mean(p < NOMINAL[1]), any_finding(p)])
    is_warned = any(as_notice(notice).code == "seed_variance_differs" for notice in notices)
    return Outcome(np.array(rates), is_warned)


def seed_and_targets(
    count: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Columns that start with `size` neighbours, and the mask of those among them."""
    own = rng.integers(count - size) + np.arange(size)
    chosen = np.concatenate([own, rng.permutation(np.delete(np.arange(count), own))[:SERIES]])
    return chosen, np.arange(len(chosen)) < size


def of_subjects(subjects: list[np.ndarray], tr: float, design: str) -> Iterator[Outcome]:
    rng = np.random.default_rng(0)
    for draw in range(DESIGNS):
        data = subjects[draw % len(subjects)].astype(float)
        data = data[:, data.std(axis=0) > 0]
        chosen, seed = seed_and_targets(data.shape[1], 10 if data.shape[1] > 1000 else 1, rng)
        events = made_up_events(design, len(data) * tr, rng)
        contrasts = null_contrasts(data[:, chosen], tr, events, seed)
        yield outcome(contrasts, contrasts[0].notices)


def of_groups(subjects: list[np.ndarray], design: str) -> tuple[list[Outcome], list[Outcome]]:
    """For single subjects and for groups. A group shares its design, so any bias adds up."""
    rng, alone, together = np.random.default_rng(1), [], []
    for draw in range(GROUPS):
        chosen, seed = seed_and_targets(subjects[0].shape[1], 1, rng)
        events = made_up_events(design, GROUP_VOLUMES * 0.72, rng)
        part = GROUP_VOLUMES * (draw % 3) + np.arange(GROUP_VOLUMES)
        maps = [null_contrasts(data[part][:, chosen], 0.72, events, seed) for data in subjects]
        alone += [outcome(contrasts, contrasts[0].notices) for contrasts in maps]
        fits = [gf.fit_group(list(of_method)) for of_method in zip(*maps, strict=True)]
        together.append(outcome([fit.contrast("mean") for fit in fits], fits[0].notices))
    return alone, together


def too_high(outcomes: Sequence[Outcome], cells: int) -> np.ndarray:
    """(methods, 3): which rates exceed `NOMINAL` by more than chance allows in any of `cells`.

    A map's tests share their noise, so the standard errors of their rates are taken over maps.
    """
    rates, count = np.array([one.rates for one in outcomes]), len(outcomes)
    limits = NOMINAL + stats.t.isf(FALSE_ALARM / cells, count - 1) * stats.sem(rates)
    limits[:, 2] = limit(NOMINAL[2], count, cells)
    return rates.mean(axis=0) > limits


def recovery(design: str) -> list[str]:
    study = simulate_study(
        columns=240, design=design, coupling=COUPLING, artefacts=False, trial_sd=0
    )
    regions, cells = study.truth.regions, [design]
    sign = regions["face"].astype(float) - regions["house"]
    for method in (by_ppi, by_series):
        found = [
            method(
                [gf.Run(r.data, r.events, tr=r.tr) for r in runs],
                regions["shared"],
                "face",
                "house",
            )
            for runs in map(study.runs, range(1, PLANTED_SUBJECTS + 1))
        ]
        effects = np.array([(each.effect * sign)[sign != 0].mean() for each in found])
        z = (gf.fit_group(found).contrast("mean").z * sign)[sign != 0]
        cells.append(f"{effects.mean():.2f}±{effects.std(ddof=1) / len(found) ** 0.5:.2f}")
        cells.append(f"{100 * np.mean(z > 1.96):.0f}")
    return cells


def table_row(name: str, outcomes: Sequence[Outcome]) -> list[object]:
    rates = 100 * np.array([one.rates for one in outcomes])
    cells = [
        f"{mean[0]:.1f}±{error[0]:.1f}, {mean[1]:.2f}±{error[1]:.2f}, {mean[2]:.0f}"
        for mean, error in zip(rates.mean(axis=0), stats.sem(rates), strict=True)
    ]
    return [name, len(outcomes), *cells, sum(one.is_warned for one in outcomes)]


def section(rows: dict[str, list[Outcome]]) -> str:
    header = ["Design", "PPI's slope", "Found, %", "Beta series' Fisher z", "Found, %"]
    table = [table_row(*row) for row in rows.items()]
    return f"""
## Connectivity

Differences between made-up conditions are tested in real rest. A response that all voxels share is
added {DELAY:g} s later than the model expects, since such a misfit can pass for coupling. Groups
have 10 subjects. Cells give [the three rates](#how-to-read-this-page). The last column counts
warnings that the seed's variance differs between conditions.

{markdown_table(["Data", "Maps", *METHODS, "Warned"], table)}

A slope of {COUPLING:g} is then planted in {PLANTED_SUBJECTS} simulated subjects. These are its
estimates, and the percentages of coupled voxels that the group finds at p < 0.05.

{markdown_table(header, map(recovery, ("block", "event")))}
"""


def misses(rows: dict[str, list[Outcome]]) -> Iterator[str]:
    cells = len(rows) * (2 * len(NOMINAL) + 1)
    for name, outcomes in rows.items():
        for method, is_high in zip(METHODS, too_high(outcomes, cells), strict=True):
            if is_high.any():
                yield f"{name}, {method}"
        if np.mean([one.is_warned for one in outcomes]) > limit(MOST_WARNED, len(outcomes), cells):
            yield f"{name}, warnings"


def validate() -> Section:
    folder = data_folder()
    paths = sorted(folder.glob("rest-hcp-parcels/*.npz"))
    parcels = [np.load(path)["bold"].astype(float) for path in paths]
    alone, together = {}, {}
    for design in ("block", "event"):
        for name, (subjects, tr) in rest_datasets(folder).items():
            alone[f"{name.partition(':')[0]}, {design}"] = list(of_subjects(subjects, tr, design))
        alone[f"HCP parcels, {design}"], together[f"Groups, {design}"] = of_groups(parcels, design)
    rows = dict(sorted(alone.items())) | {"All subjects": [*chain(*alone.values())]}
    rows |= together | {"All groups": [*chain(*together.values())]}
    of_ppi, of_series = np.mean([one.rates for one in rows["All subjects"]], axis=0)
    defaults = [
        Default("A subject's PPI", "Real rest", of_ppi),
        Default("A subject's beta series", "Real rest", of_series),
    ]
    return Section(section(rows), defaults, list(misses(rows)))
