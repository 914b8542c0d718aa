"""Lags, two tasks and items on real rest with made-up designs.

Each of ten resting scans is cut into runs, and its 360 parcels into regions of 12. All trials evoke
a strong common pattern that habituates. Each subject is analysed under several random designs. A
study draws one design and FAMILY neighbouring regions for each subject, and tests them as the group
level does by default: by t tests with Holm's correction, or for distances by sign flips.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

import glmfmri as gf
from glmfmri.datasets import event_responses
from glmfmri.inference.cutoffs import holm
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import Permutable, permutation_test
from validation.data import data_folder
from validation.page import Default, Section, markdown_table
from validation.patterns import LEAST_RATE, pooled_trials
from validation.rates import Verdict, percent

TR, LAGS, PLANTED_LAG = 0.72, (0, 2, 4, 6, 8, 10), 6
REGIONS, PARCELS, FAMILY, STUDIES = 30, 12, 3, 2000
LAG_DESIGNS, SINGLE_DESIGNS, ITEM_DESIGNS = 3, 10, 3
ATLAS = np.repeat(np.arange(REGIONS) + 1, PARCELS)
SPACINGS = {"4 s apart": (4, 0), "9–13 s apart": (9, 4)}
RIDGE = {"model": "ridge", "alpha": PARCELS}
IN_REGIONS = RIDGE | {"regions": ATLAS}


def onsets_in(volumes: int, spacing: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """A multiple of four trials, whose gaps are at least spacing[0] and vary by spacing[1]."""
    onsets = 4 + np.cumsum(spacing[0] + spacing[1] * rng.random(200))
    return onsets[: np.sum(onsets < TR * volumes - 14) // 4 * 4]


def evoked(onsets: np.ndarray, patterns: np.ndarray, volumes: int) -> np.ndarray:
    """Responses that peak at the size of `patterns`, and at twice that at the start of the run."""
    shapes = event_responses(onsets, np.ones(len(onsets)), TR * np.arange(volumes))
    return shapes / shapes.max() * (1 + np.exp(-np.arange(len(onsets)) / 8)) @ patterns


def at_lags(scan: np.ndarray, spacing: tuple, rng: np.random.Generator, size: float) -> gf.Patterns:
    """Four runs of two tasks. A code of this `size` shows at one lag, in the first half of the
    regions alike in both tasks, and in the rest differently."""
    common, shared, own = rng.normal(size=(3, len(ATLAS)))
    runs = []
    for index, noise in enumerate(np.array_split(scan, 4)):
        onsets = onsets_in(len(noise), spacing, rng)
        kinds = rng.permutation(len(onsets)) % 4
        code = np.where((index > 1) & (ATLAS > REGIONS // 2), own, shared)
        is_on = np.abs(TR * np.arange(len(noise))[:, None] - onsets - PLANTED_LAG) < TR
        data = noise + evoked(onsets, np.tile(common, (len(onsets), 1)), len(noise))
        events = pd.DataFrame({"onset": onsets, "duration": 1, "trial_type": kinds})
        events = events.assign(side=kinds % 2, task="ab"[index // 2])
        runs.append(gf.Run(data + size * np.outer(is_on @ (kinds % 2 - 0.5), code), events, tr=TR))
    return gf.fit_trials(runs, lags=LAGS)


def relabelled(patterns: gf.Patterns, rng: np.random.Generator) -> gf.Patterns:
    """Lags are sampled without the labels, so other labels need no other fit."""
    counts = patterns.table.groupby("run").size() // len(LAGS)
    kinds = np.concatenate([rng.permutation(count) % 4 for count in counts]).repeat(len(LAGS))
    return replace(patterns, table=patterns.table.assign(trial_type=kinds, side=kinds % 2))


def curves(table: pd.DataFrame, column: str) -> np.ndarray:
    """(regions, lags), less any chance level."""
    rows = table[table["region"] != "whole mask"]
    return (rows[column] - rows.get("chance", 0)).to_numpy().reshape(REGIONS, -1)


def studies(pool: list, rng: np.random.Generator, family: int = FAMILY) -> np.ndarray:
    """(subjects, studies, places) from values (subjects, designs, regions, ...)."""
    families = np.reshape(pool, (len(pool), -1, family * np.size(pool[0][0][0])))
    return np.array([own[rng.integers(len(own), size=STUDIES)] for own in families])


def p_values(values: np.ndarray, is_two_sided: bool = False) -> np.ndarray:
    p = gf.fit_group(values.reshape(len(values), -1)).contrast("mean").p.reshape(STUDIES, -1)
    return 2 * np.minimum(p, 1 - p) if is_two_sided else p


def null_row(
    verdict: Verdict, name: str, pool: list, rng: np.random.Generator, how: str = "holm"
) -> list[str]:
    """The percentages of group tests that reject, and of studies with a corrected finding."""
    family = 1 if how == "matrix" else FAMILY
    values = studies(pool, rng, family)
    p = p_values(values, how == "two-sided")
    if how == "flips":
        options = InferenceOptions(sided="positive", permutations=199)
        mean = np.ones((len(values), 1)), np.ones((1, 1)), "t"
        tests = (Permutable(study, *mean) for study in values.swapaxes(0, 1)[:400])
        found = [permutation_test(test, options).tests["voxel"].p.min() <= 0.05 for test in tests]
    else:
        found = [np.nanmin(holm(study)) <= 0.05 for study in p]
    size = int(np.prod(np.shape(pool)[:3])) // family  # the places of a family share their noise
    single, any_ = (pooled_trials(0.05, len(found), size, len(pool), n) for n in (1, p.shape[1]))
    return [
        name,
        verdict.rate(f"{name}, tests", p <= 0.05, 0.05, single, LEAST_RATE),
        verdict.rate(f"{name}, studies", found, 0.05, any_),
    ]


def lags(scans: list[np.ndarray], rng: np.random.Generator, verdict: Verdict) -> str:
    rows, planted_rows, own_p = [], [], []
    for name, spacing in SPACINGS.items():
        pools: dict[str, list] = defaultdict(lambda: [[] for _ in scans])
        for subject, scan in enumerate(scans):
            patterns = at_lags(scan, spacing, rng, 0)
            for _ in range(LAG_DESIGNS):
                null = relabelled(patterns, rng)
                within = gf.decode(null, "side", **IN_REGIONS).by_lag
                across = gf.decode(null, "side", train="task=a", **IN_REGIONS).by_lag
                scores = gf.rsa(null, {"sides": "side"}, regions=ATLAS).by_lag
                pools["Decoding by lag"][subject].append(curves(within, "balanced_accuracy"))
                pools["From task to task"][subject].append(curves(across, "balanced_accuracy"))
                pools["Distance by lag"][subject].append(curves(scores, "distance"))
                pools["A model by lag"][subject].append(curves(scores, "sides"))
            for _ in range(SINGLE_DESIGNS):
                null = relabelled(patterns[patterns.table["task"] == "a"], rng)
                region = null.data[:, rng.choice(ATLAS) == ATLAS]
                alone = gf.decode(region, "side", table=null.table, permutations=39, **RIDGE)
                own_p.append(alone.by_lag["p_fwe"].min())
                pools["Across lags"][subject].append([alone.across_lags.to_numpy().ravel() - 0.5])
            coded = gf.decode(at_lags(scan, spacing, rng, 1), "side", train="task=a", **IN_REGIONS)
            pools["planted"][subject].append(curves(coded.by_lag, "balanced_accuracy"))
        planted = np.array(pools.pop("planted"))
        for (test, pool), how in zip(
            pools.items(), ["holm", "holm", "flips", "flips", "matrix"], strict=True
        ):
            rows.append(null_row(verdict, f"{test}, {name}", pool, rng, how))
        shared, own = (
            np.array([holm(p) for p in p_values(studies(list(half), rng))]) <= 0.05
            for half in np.split(planted, 2, axis=2)
        )
        is_planted = np.tile(LAGS, FAMILY) == PLANTED_LAG
        verdict.targets[f"the code is found, {name}"] = (
            power := shared[:, is_planted].mean()
        ) > 0.9
        elsewhere = verdict.rate(
            f"other lags, {name}", shared[:, ~is_planted].any(axis=1), 0.05, 100
        )
        unshared = verdict.rate(f"unshared codes, {name}", own.any(axis=1), 0.05, 100)
        planted_rows.append([name, percent(power, 0.05), elsewhere, unshared])
    header = ["Trials", "At its lag", "Studies with another lag", "Studies, if it is not shared"]
    of_subjects = verdict.rate("subjects' own lags", np.less_equal(own_p, 0.05), 0.05)
    return f"""\
{markdown_table(["Test and trials", "Tests", "Studies"], rows)}

Of {len(own_p)} single subjects' analyses, {of_subjects}% have any lag with a family-wise p ≤ 0.05
by their own permutations. With a code planted at one lag, and decoded from one task to the other,
these percentages are findings:

{markdown_table(header, planted_rows)}"""


def two_phases(
    scan: np.ndarray, spacing: tuple, is_ordered: bool, rng: np.random.Generator
) -> gf.Patterns:
    """The halves of a scan, with one timing. Two categories have strong patterns, and items none.

    Items are split by the time between their trials or, if that is constant, by their place.
    """
    volumes = len(scan) // 2
    onsets = onsets_in(volumes, spacing, rng)
    common, *of_kinds = rng.normal(size=(3, len(ATLAS)))
    kinds, runs = rng.permutation(len(onsets)) % 2, []
    second = np.arange(len(onsets)) if is_ordered else rng.permutation(len(onsets))
    apart = onsets if is_ordered else onsets[np.argsort(second)] - onsets
    for noise, order in zip(
        np.split(scan[: 2 * volumes], 2), [np.sort(second), second], strict=True
    ):
        events = pd.DataFrame({"onset": onsets, "duration": 1, "trial_type": kinds[order]})
        events = events.assign(item=order, is_far=(apart > np.median(apart))[order])
        data = noise + evoked(onsets, common + 0.5 * np.array(of_kinds)[kinds[order]], volumes)
        runs.append(gf.Run(data, events, tr=TR))
    return gf.fit_trials(runs, hrf="spm")


def items(scans: list[np.ndarray], rng: np.random.Generator, verdict: Verdict) -> str:
    rows = []
    for name, spacing in SPACINGS.items():
        for order, is_ordered in {"another order": False, "the same order": True}.items():
            effects = np.empty((len(scans), ITEM_DESIGNS, REGIONS, 4))
            for subject, design in np.ndindex(effects.shape[:2]):
                patterns = two_phases(scans[subject], spacing, is_ordered, rng)
                result = gf.item_similarity(patterns, ATLAS, first="run=1", split="is_far")
                effects[subject, design] = result.similarity["effect"].to_numpy().reshape(-1, 4)
            overall, by_distance = (
                null_row(
                    verdict, f"{test}, {order}, {name}", list(effects[..., k]), rng, "two-sided"
                )
                for test, k in {"items": 0, "far less near": 3}.items()
            )
            means = effects[..., 0].mean(axis=2).ravel()
            verdict.targets[f"no bias, {order}, {name}"] = abs(means.mean()) < 3 * stats.sem(means)
            bias = f"{means.mean():.4f}±{stats.sem(means):.4f}"
            rows.append([f"{order.capitalize()}, {name}", bias, *overall[1:], *by_distance[1:]])
    header = ["Second phase", "Mean effect", "Tests", "Studies", "Far − near: tests", "Studies"]
    return f"""\
For item similarity, the phases are the two halves of a scan and have one timing. Categories have
strong patterns that habituate, and items have none. The tests are two-sided:

{markdown_table(header, rows)}"""


def validate() -> Section:
    paths, verdict = sorted(data_folder().glob("rest-hcp-parcels/*.npz")), Verdict()
    scans = [stats.zscore(np.load(path)["bold"].astype(float)) for path in paths]
    lead = f"""\
Made-up designs are given to {len(scans)} subjects' real rest, with a common response that
habituates. Cells are the percentages of group tests that
reject at 5%, and of studies with any finding after correction over {FAMILY} regions and {len(LAGS)}
lags, or over all pairs of lags. Decoding is by ridge with a fixed penalty."""
    parts = [part(scans, np.random.default_rng(0), verdict) for part in (lags, items)]
    text = "\n\n".join(["## Lags, two tasks and items", lead, *parts])
    rates = verdict.mean(", tests"), np.nan, verdict.mean(", studies")
    default = Default("A group's lags and items", "Real rest of 10 subjects", rates)
    return Section(text, [default], verdict.missed())
