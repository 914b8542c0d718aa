"""Model comparison on real rest with planted responses.

A subject is three runs of 200 volumes from one of 14 HCP recordings, in 94 regions, with new random
events. Each event has five random values. The models have the modulator `error`, the modulator
`value`, or `error` and three useless ones. Groups are tested as `fit_group` does by default.
"""

import warnings
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.io import loadmat

import glmfmri as gf
from validation.data import data_folder
from validation.noise_trials import random_events
from validation.page import Default, Section, markdown_table
from validation.rates import Verdict, any_finding

TR, VOLUMES, RUNS, REGIONS = 0.72, 200, 3, 94
STUDIES, SUBJECTS, SIZE = 40, 12, 0.25
MODELS = {
    "error": {"modulators": ["error"]},
    "value": {"modulators": ["value"]},
    "padded": {"modulators": ["error", "a", "b", "c"]},
}
PLANTED = {"Nothing": (0, 0, 0), "Error": (1, 1, 0), "Error and value": (1, 1, 1)}
"""The weights of the events' mean response, of `error` and of `value`."""
CELLS = [
    ("Error", "error", "value", False),
    ("Error", "error", "padded", True),
    ("Error and value", "error", "value", True),
    ("Nothing", "error", "value", True),
    ("Nothing", "value", "padded", True),
]
"""What is planted, the two models, and whether they have equally much of the signal."""


def recordings(folder: Path) -> list[np.ndarray]:
    """Each (volumes, regions), with unit variance."""
    every = [loadmat(path)["tc"].T for path in sorted(folder.glob("rest-neurolib/hcp/*/*.mat"))]
    every += [np.load(path)["bold"] for path in sorted(folder.glob("rest-hcp-parcels/*.npz"))]
    return [stats.zscore(series[:, :REGIONS].astype(float)) for series in every]


def one_subject(rest: np.ndarray, rng: np.random.Generator) -> gf.ComparisonResult:
    """The columns are the regions, once for each kind of planted signal."""
    start, runs = rng.integers(len(rest) - RUNS * VOLUMES), []
    for noise in np.split(rest[start : start + RUNS * VOLUMES], RUNS):
        events = random_events("event", VOLUMES * TR, rng).assign(trial_type="cue")
        events[["error", "value", "a", "b", "c"]] = rng.normal(size=(len(events), 5))
        design = gf.design_matrix(events, TR * np.arange(VOLUMES), modulators=["error", "value"])
        task = design.frame[list(design.task_columns)].to_numpy()
        signals = SIZE * task @ np.array([*PLANTED.values()]).T / task[:, 1:].std()
        runs.append(gf.Run(np.hstack([noise + s[:, None] for s in signals.T]), events, tr=TR))
    return gf.compare_models(runs, MODELS, scale="none")


def two_sided_p(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The group's z and p for `maps` (subjects, regions)."""
    z = gf.fit_group(list(maps)).contrast("mean").z
    return z, 2 * stats.norm.sf(np.abs(z))


def validate() -> Section:
    warnings.simplefilter("ignore")
    rests, rng = recordings(data_folder()), np.random.default_rng(0)
    results = [one_subject(rests[k % len(rests)], rng) for k in range(STUDIES * SUBJECTS)]
    rows, verdict = [], Verdict()
    for planted, first, second, is_null in CELLS:
        regions = np.arange(REGIONS) + REGIONS * list(PLANTED).index(planted)
        gaps = np.array([(r.scores[first] - r.scores[second])[regions] for r in results])
        leads = np.array([r.advantages[f"{first} over {second}"][regions] for r in results])
        z, p = np.stack([two_sided_p(study) for study in np.split(leads, STUDIES)], axis=1)
        of_gaps = [two_sided_p(study)[1] for study in np.split(gaps, STUDIES)]
        findings = np.mean([*map(any_finding, p)])
        rates = [np.mean(gaps > 0), np.mean(p < 0.05), np.mean(p < 0.001), findings]
        rates.append(np.mean([*map(any_finding, of_gaps)]))
        rows.append([planted, f"{first}, {second}", *(f"{100 * rate:.1f}" for rate in rates)])
        name = f"{planted}, {first} and {second}"
        if is_null:
            verdict.spread_rate(f"{name}, at 5%", np.mean(p < 0.05, axis=1), 0.05, REGIONS)
            verdict.spread_rate(f"{name}, at 0.1%", np.mean(p < 0.001, axis=1), 0.001, REGIONS)
            verdict.rate(f"{name}, any finding", findings, 0.05, STUDIES)
        else:
            verdict.targets[f"{name}, power"] = np.mean(z > 1.96) > 0.9
    header = ["Planted", "Models", "First has the higher R²", "p < 0.05", "p < 0.001"]
    table = markdown_table([*header, "Any FDR finding", "The same, if R² were tested"], rows)
    text = f"""
## Model comparison

Responses are planted in real rest, from {len(rests)} HCP recordings. There are {STUDIES} studies of
{SUBJECTS} subjects, each with {RUNS} runs of {VOLUMES} volumes in {REGIONS} regions. Each
modulator's signal has {SIZE:g} times the noise's SD. The model `padded` is `error` with three
useless modulators. Only in the first row does one model have more of the signal. All figures are
percentages, and the p-values are the group's, of the advantage.

{table}
"""
    rates = [verdict.mean(word) for word in ("at 5%", "at 0.1%", "any finding")]
    default = Default("A group's model comparison", "Real rest", rates)
    return Section(text, [default], verdict.missed())
