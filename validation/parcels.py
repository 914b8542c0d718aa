"""Pairs of parcels, the AUC and unique variance, on real rest.

Each study has the 10 resting subjects, who share one made-up design, so that any bias adds up.
The AUC and the encoding models take all subjects' parcels side by side in one call, for speed.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

import glmfmri as gf
from glmfmri.decoding.task import make_task
from validation.data import data_folder
from validation.noise_trials import random_events
from validation.page import Default, Section, markdown_table
from validation.patterns import LEAST_RATE, sphere_statistics
from validation.rates import Verdict, any_finding, null_rates

TR, RUNS, VOLUMES = 0.72, 3, 398
PAIR_DESIGNS, PAIRED_PARCELS = 12, 12
AUC_STUDIES, PARTITION_STUDIES, ENCODED_PARCELS = 300, 200, 50
SHARES = {"unique first": 0.2, "unique second": 0.0, "shared": 0.1}


def group_p(values: np.ndarray, is_one_sided: bool) -> np.ndarray:
    """The p-value (places,) of the default group test of `values` (subjects, places)."""
    z = gf.fit_group(values).contrast("mean").z
    return stats.norm.sf(z) if is_one_sided else 2 * stats.norm.sf(np.abs(z))


def pairs(rest: np.ndarray, rng: np.random.Generator) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The p-values of each subject and of each group. Four conditions give two contrasts."""
    alone, together, labels = [], [], np.arange(1, PAIRED_PARCELS + 1)
    for draw in range(PAIR_DESIGNS):
        events = random_events(("block", "event")[draw % 2], VOLUMES * TR, rng)
        events["trial_type"] = rng.permutation(np.resize([*"abcd"], len(events)))
        chosen = rest[:, draw % RUNS][..., rng.choice(rest.shape[-1], len(labels), replace=False)]
        runs = (gf.Run(data, events, tr=TR) for data in chosen)
        tables = [gf.fit_ppi(run, labels, ["a - b", "c - d"]).pairs for run in runs]
        for rows in tables[0].groupby("contrast").indices.values():
            alone += [table["p"].to_numpy()[rows] for table in tables]
            together.append(group_p(np.array([table["effect"][rows] for table in tables]), False))
    return alone, together


def areas(rest: np.ndarray, apart: float, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Groups' p-values in sets of 8 parcels, for trials that are `apart` by so many seconds."""
    events = pd.DataFrame({"onset": np.arange(4, 260, apart), "duration": 1, "trial_type": "any"})
    patterns = [gf.fit_trials([gf.Run(run, events, tr=TR) for run in runs]) for runs in rest]
    data, table = np.hstack([subject.data for subject in patterns]), patterns[0].table
    options = gf.DecodingOptions(searchlight=1, auc=True)
    for _ in range(AUC_STUDIES):
        labels = [rng.permutation(np.resize([*"ab"], len(events))) for _ in range(RUNS)]
        task = make_task(table[["run"]].assign(trial_type=np.concatenate(labels)), options)
        yield group_p(sphere_statistics(data, task).reshape(len(rest), -1) - 0.5, True)


def partition(rest: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, list[float]]:
    """A group's p-values for features that add nothing to correlated ones, and the mean shares.

    Both sets have three features, of which one is the same. The data have the first set's.
    """
    noise = rest[..., rng.choice(rest.shape[-1], ENCODED_PARCELS, replace=False)]
    noise = np.concatenate(noise / noise.std(axis=2, keepdims=True), axis=-1)
    steps = rng.standard_normal((RUNS, VOLUMES // 4 + 1, 5)).repeat(4, axis=1)[:, :VOLUMES]
    own, common = SHARES["unique first"], SHARES["shared"]
    weights = np.sqrt([[own / 2], [own / 2], [common]]) * rng.choice([-1, 1], (3, noise.shape[-1]))
    data = steps[..., :3] @ weights + np.sqrt(1 - own - common) * noise
    names = ["a1", "a2", "a3", "b1", "b2", "b3"]
    result = gf.encode(
        [gf.Run(run, None, tr=TR) for run in data],
        [pd.DataFrame(run[:, [0, 1, 2, 2, 3, 4]], columns=names) for run in steps],
        delays=0,
        groups={"first": "a*", "second": "b*"},
        candidates=3,
        partition=True,
        weights=False,
    )
    p = group_p(result.unique_correlation["second"].reshape(len(rest), -1), True)
    return p, [result.output(name).mean() for name in SHARES]


def row(verdict: Verdict, name: str, studies: list[np.ndarray], least: float) -> list[object]:
    """Places share their noise, so their rate is held to the limits of five for each study."""
    rates = [np.mean(p < 0.05) for p in studies]
    at_5 = verdict.rate(f"{name}, at 5%", rates, 0.05, 5 * len(studies), least)
    findings = verdict.rate(f"{name}, any finding", [*map(any_finding, studies)], 0.05)
    tail = 100 * np.mean(np.array(studies) < 0.001)
    return [name, len(studies), f"{at_5}±{100 * stats.sem(rates):.1f}", f"{tail:.2f}", findings]


def validate() -> Section:
    paths, rng = sorted(data_folder().glob("rest-hcp-parcels/*.npz")), np.random.default_rng(0)
    rest = np.array([np.load(path)["bold"][: RUNS * VOLUMES] for path in paths], float)
    rest, verdict = rest.reshape(len(paths), RUNS, VOLUMES, -1), Verdict()
    alone, together = pairs(rest, rng)
    unique, shares = zip(*(partition(rest, rng) for _ in range(PARTITION_STUDIES)), strict=True)
    studies = {f"PPI, all pairs of {PAIRED_PARCELS} parcels, groups": together}
    studies |= {f"AUC, trials {gap} s apart, groups": [*areas(rest, gap, rng)] for gap in (4, 10)}
    studies["Unique variance, groups"] = list(unique)
    rows = [row(verdict, "PPI, all pairs, single subjects", alone, 0)]
    rows += [row(verdict, name, p, LEAST_RATE) for name, p in studies.items()]
    estimates = np.mean(shares, axis=0)
    verdict.targets["shares"] = np.allclose(estimates, [*SHARES.values()], atol=0.02)
    text = f"""
## Parcels and prediction

Made-up designs are given to real rest in HCP's parcels. Groups have 10
subjects. The unique variance that is tested is that of features which add nothing, beside others
that predict well and overlap with them. The last column is for the default FDR.

{markdown_table(["Test", "Studies", "At 5%", "At 0.1%", "Any finding, %"], rows)}

Planted unique shares of 0.2 and 0 and a shared one of 0.1 are estimated as
{estimates[0]:.3f}, {estimates[1]:.3f} and {estimates[2]:.3f}.
"""
    titles = {
        "PPI, all pairs of": "A group's PPI between all parcels",
        "Unique variance": "A group's unique variance",
    }
    defaults = []
    for start, title in titles.items():
        p = next(np.array(maps) for name, maps in studies.items() if name.startswith(start))
        rates = null_rates(p.ravel(), p[0].size)
        defaults.append(Default(title, "Real rest of 10 subjects", rates))
    return Section(text, defaults, verdict.missed())
