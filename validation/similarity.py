"""Similarity analysis and encoding models through the whole chain, on noise and on planted truth.

Each simulated subject has many independent regions, so one set of subjects gives many null groups:
each subject may bring any of their scores to a group.

Subjects have RUNS runs of VOLUMES volumes of autocorrelated noise that is shared within regions.
All six conditions evoke the same pattern. Unbalanced runs have 1 to 6 trials of a condition, and
each lacks one. Encoding models have convolved features and the same noise; himalaya's `RidgeCV`
gets the same folds, and 25 penalties for each voxel.
"""

import numpy as np
import pandas as pd
from himalaya.ridge import RidgeCV
from scipy import signal, stats

import glmfmri as gf
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import Permutable, permutation_test
from glmfmri.similarity.compare import fisher_z
from validation.page import Default, Section, markdown_table
from validation.patterns import LEAST_RATE, pooled_trials
from validation.rates import Verdict, any_finding

SUBJECTS, REGIONS, VOXELS, RUNS, VOLUMES, TR = 12, 600, 12, 4, 100, 2.0
OTHER_REGIONS = 150  # for the measures that are not the default
STUDIES, PLACES, FAMILIES, FAMILY = 1000, 200, 300, 4
HEADER = ["p ≤ 0.05", "p ≤ 0.001", "Any by FDR", "Any by sign flips"]
UNBALANCED = "aaaaaabbbbcccddef"
SIZES = dict(zip("abcdef", [0, 1, 2, 4, 6, 7], strict=True))
OTHER_MEASURES = {
    "Whitened cosine": {"compare": "whitened-cosine"},
    "Regression": {"compare": "regression"},
    "Correlation distance": {"distance": "correlation"},
}


def noise(rng: np.random.Generator, volumes: int, regions: int) -> np.ndarray:
    """Of variance 1, shared within regions, and with an autocorrelation that differs by voxel."""
    white = rng.normal(size=(volumes, regions, VOXELS)) + 0.7 * rng.normal(
        size=(volumes, regions, 1)
    )
    for voxel, rho in enumerate(np.linspace(0.1, 0.7, VOXELS)):
        white[..., voxel] = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], white[..., voxel], 0)
    return white.reshape(volumes, -1) / np.sqrt(1.49)


def subject(rng: np.random.Generator, regions: int, balanced: bool, planted: float) -> gf.Patterns:
    """All conditions evoke one common pattern, and a `planted` one in proportion to their size."""
    common, direction = rng.normal(size=(2, regions * VOXELS))
    runs = []
    for run in range(RUNS):
        names = [*SIZES] * 3 if balanced else list(UNBALANCED.replace("bcde"[run], ""))
        events = pd.DataFrame({"trial_type": rng.permutation(names), "duration": 3})
        events["onset"] = 6 + 10.0 * np.arange(len(events)) + rng.uniform(0, 2, len(events))
        events["size"] = events["trial_type"].map(SIZES)
        events["kind"] = np.where(events["trial_type"].isin(list("ace")), "odd", "even")
        design = gf.design_matrix(events, TR * np.arange(VOLUMES)).frame
        data = 100 + noise(rng, VOLUMES, regions)
        for name in set(names):
            data += np.outer(design[name], common + planted * SIZES[name] * direction)
        runs.append(gf.Run(data, events, tr=TR))
    return gf.fit_trials(runs)


def common_apart(trials: list[int]) -> pd.DataFrame:
    """The worst model for ranks, which puts the commonest conditions furthest apart."""
    rarity = 1 / np.array(trials)
    apart = (2.5 - np.add.outer(rarity, rarity)) * ~np.eye(len(trials), dtype=bool)
    return pd.DataFrame(apart, [*SIZES], [*SIZES])


def group_cells(
    verdict: Verdict,
    name: str,
    scores: np.ndarray,
    rng: np.random.Generator,
    pool: int = 0,
    is_model: bool = False,
) -> list[str]:
    """The cells of HEADER for null `scores` (subjects, places), worth `pool` independent ones.

    As in glmfmri, group models take a model's scores as Fisher's z, and sign flips as they are.
    """
    pool = pool or scores.size
    groups = np.array([rng.choice(row, STUDIES * PLACES) for row in scores])
    p = gf.fit_group(fisher_z(groups) if is_model else groups).contrast("mean").p
    by_fdr = [any_finding(study) for study in p.reshape(STUDIES, PLACES)]
    options, by_flips = InferenceOptions(sided="positive", permutations=199), []
    for family in np.hsplit(groups[:, : FAMILIES * FAMILY], FAMILIES):
        test = Permutable(family, np.ones((SUBJECTS, 1)), np.ones((1, 1)), "t")
        by_flips.append(permutation_test(test, options).tests["voxel"].p.min() <= 0.05)
    tests = [(p <= 0.05, 0.05, 1), (p <= 0.001, 0.001, 1)]
    tests += [(by_fdr, 0.05, PLACES), (by_flips, 0.05, FAMILY)]
    cells = []
    for column, (hits, nominal, places) in zip(HEADER, tests, strict=True):
        trials = pooled_trials(nominal, len(hits), pool, SUBJECTS, places)
        least = LEAST_RATE * (column == HEADER[0])
        cells.append(verdict.rate(f"{name}, {column}", hits, nominal, trials, least))
    return cells


def analyse(subjects: list[gf.Patterns], regions: int, **options: str) -> list:
    """Each subject's result in their first `regions` regions."""
    labels = np.arange(subjects[0].data.shape[1]) // VOXELS + 1
    common = common_apart([UNBALANCED.count(name) for name in SIZES])
    models = {"size": "size", "kind": "kind", "common": common}
    atlas = np.where(labels <= regions, labels, 0)
    return [gf.rsa(patterns, models, regions=atlas, **options) for patterns in subjects]


def scores_of(results: list, model: str) -> np.ndarray:
    return np.array([result.scores[model] for result in results])


def worst_case(rng: np.random.Generator, regions: int = 400) -> np.ndarray:
    """Scores (subjects, regions) of noise, with trials 10 to 1 and a model that follows them."""
    trials, runs = [10, 10, 10, 1, 1, 1], 6
    table = pd.DataFrame({"trial_type": [*SIZES] * runs, "n_trials": trials * runs})
    table["run"] = table.index // len(SIZES)
    data = rng.normal(size=(SUBJECTS, len(table), regions * VOXELS))
    data /= np.sqrt(table[["n_trials"]].to_numpy())
    options = {"table": table, "noise": "none", "regions": np.arange(data.shape[-1]) // VOXELS + 1}
    return scores_of([gf.rsa(x, {"m": common_apart(trials)}, **options) for x in data], "m")


def similarity(rng: np.random.Generator, verdict: Verdict) -> str:
    rows, others, means = [], {name: [name] for name in OTHER_MEASURES}, []
    for design, balanced in {"Balanced": True, "Unbalanced": False}.items():
        subjects = [subject(rng, REGIONS, balanced, 0) for _ in range(SUBJECTS)]
        results = analyse(subjects, REGIONS)
        distances = np.array([result.regions["distance"] for result in results])
        tested = {
            "a graded model": scores_of(results, "size"),
            "two categories": scores_of(results, "kind"),
            "their difference": scores_of(results, "size") - scores_of(results, "kind"),
            "the mean distance": distances,
        }
        if not balanced:
            tested["a model that follows the trials"] = scores_of(results, "common")
        for name, scores in tested.items():
            title, is_model = (
                f"{design}, {name}",
                name not in ("their difference", "the mean distance"),
            )
            rows.append([title, *group_cells(verdict, title, scores, rng, is_model=is_model)])
        mean, error = distances.mean(), stats.sem(distances, axis=None)
        means.append(f"{mean:.4f}±{error:.4f} in {design.lower()} runs")
        verdict.targets[f"{design}, distances average 0"] = abs(mean) <= 3 * error
        for name, options in OTHER_MEASURES.items():
            results, cells = analyse(subjects, OTHER_REGIONS, **options), []
            for model in ("size", "kind", "common"):
                scores = scores_of(results, model)
                scores = scores if name == "Regression" else fisher_z(scores)
                p = gf.fit_group(rng.choice(scores.ravel(), (SUBJECTS, 10_000))).contrast("mean").p
                trials = pooled_trials(0.05, len(p), scores.size, SUBJECTS)
                cells.append(verdict.rate(f"{name}, {design}, {model}", p <= 0.05, 0.05, trials))
            others[name].append(", ".join(cells))
    name = "Trials 10 to 1, a model that follows them"
    rows.append([name, *group_cells(verdict, name, worst_case(rng), rng, is_model=True)])
    subjects = [subject(rng, 20, False, 0.3) for _ in range(SUBJECTS)]
    tests = gf.rsa_group(analyse(subjects, 20)).tests
    planted = tests.groupby("model")[["mean", "lower_ceiling", "upper_ceiling"]].mean()
    (score, lower, upper), other = planted.loc["size"], planted.loc["kind", "mean"]
    verdict.targets["the planted geometry reaches its ceiling"] = score >= max(lower, other)
    return f"""\
The default analysis, of crossnobis distances and Spearman's ρ, takes {SUBJECTS} simulated subjects
from scans to scores in {REGIONS} regions where conditions do not differ. Groups are drawn from
those scores, and tested one-sided. Unbalanced runs have unequal numbers of trials, and each lacks a
condition. Cells give the percentage of places rejected, and of studies with any finding: by FDR
over {PLACES} places, and by sign flips over {FAMILY}.

{markdown_table(["Runs and test", *HEADER], rows)}

The other measures have these percentages with p ≤ 0.05. Each cell is for the graded model, the
categories, and the model that follows the trials.

{markdown_table(["Measure", "Balanced runs", "Unbalanced runs"], others.values())}

Distances average {means[0]} and {means[1]}.
A planted geometry's model scores {score:.2f}, against a noise ceiling of {lower:.2f}–{upper:.2f}
and another model's {other:.2f}."""


def encoded(rng: np.random.Generator, features: int, share: float, regions: int) -> tuple:
    """Convolved features, the data, the true weights, and the result."""
    curve = stats.gamma.pdf(TR * np.arange(12), 6)
    x = signal.lfilter(
        curve / np.linalg.norm(curve), 1, rng.normal(size=(RUNS, VOLUMES, features)), 1
    )
    shares = share * rng.uniform(0, 2, regions * VOXELS)
    weights = rng.normal(size=(features, len(shares))) * np.sqrt(shares / features)
    y = x @ weights + np.sqrt(1 - shares) * [noise(rng, VOLUMES, regions) for _ in range(RUNS)]
    x, y = (each - each.mean(axis=1, keepdims=True) for each in (x, y))
    result = gf.encode([gf.Run(run, None, tr=TR) for run in y], x, delays=0, drift="none")
    return x, y, weights, result


def himalaya_r_squared(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    run, errors = np.repeat(np.arange(RUNS - 1), VOLUMES), []
    inner = [(np.flatnonzero(run != k), np.flatnonzero(run == k)) for k in range(RUNS - 1)]
    for k in range(RUNS):
        model = RidgeCV(np.logspace(-1, 7, 25), cv=inner, solver_params={"warn": False})
        model.fit(np.vstack(np.delete(x, k, 0)), np.vstack(np.delete(y, k, 0)))
        errors.append(y[k] - model.predict(x[k]))
    return 1 - np.square(errors).sum(axis=(0, 1)) / np.square(y).sum(axis=(0, 1))


def encoding(rng: np.random.Generator, verdict: Verdict) -> str:
    rows, nulls = [], []
    for features, share in [(10, 0), (10, 0.1), (10, 0.45), (100, 0.1), (100, 0.45), (600, 0.45)]:
        x, y, weights, result = encoded(rng, features, share, 50)
        ours, theirs = result.r_squared, himalaya_r_squared(x, y)
        r = f"{np.corrcoef(weights.ravel(), result.weights.ravel())[0, 1]:.2f}" if share else ""
        rows.append([f"{features}, {share:.0%}", f"{ours.mean():.4f}", f"{theirs.mean():.4f}", r])
        gains = (ours - theirs).reshape(-1, VOXELS).mean(axis=1)
        name = f"R² of {features} features with {share:.0%} signal is not below himalaya's"
        verdict.targets[name] = gains.mean() >= -3 * stats.sem(gains)
    for features in (3, 100):
        null = np.array([encoded(rng, features, 0, 300)[-1].correlation for _ in range(SUBJECTS)])
        # A region's voxels share noise, so its scores are worth fewer than their number.
        pool = round(null.var() / null.reshape(-1, VOXELS).mean(axis=1).var() * null.size / VOXELS)
        nulls.append([features, *group_cells(verdict, f"{features} features", null, rng, pool)])
    header = ["Features, signal", "Held-out R²", "himalaya's", "r with true weights"]
    return f"""\
Encoding models have {RUNS} runs of {VOLUMES} volumes. On noise, the group test of `correlation`
rejects these percentages:

{markdown_table(["Features", *HEADER], nulls)}

With signal, they compare with himalaya:

{markdown_table(header, rows)}"""


def validate() -> Section:
    parts, defaults, verdict = [], [], Verdict()
    titles = {
        similarity: ("A group's RSA maps", "model"),
        encoding: ("A group's encoding", "features"),
    }
    for part, (title, word) in titles.items():
        parts.append(part(np.random.default_rng(0), verdict))
        rates = [verdict.mean(word, column) for column in HEADER[:3]]
        defaults.append(Default(title, "Simulated runs", rates))
    text = "\n\n".join(["## Representational similarity and encoding", *parts])
    return Section(text, defaults, verdict.missed())
