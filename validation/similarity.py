"""Similarity analysis and encoding models through the whole chain, on noise and on planted truth.

    python -m validation.similarity

Each simulated subject has many independent regions, so one set of subjects gives many null groups.

Subjects have RUNS runs of VOLUMES volumes of autocorrelated noise that is shared within regions.
All six conditions evoke the same pattern. Unbalanced runs have 1 to 6 trials of a condition, and
each lacks one. Corrected tests are over FAMILY regions. Encoding models have convolved features and
the same noise; himalaya's `RidgeCV` gets the same folds, and 25 penalties for each voxel.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from himalaya.ridge import RidgeCV
from scipy import signal, stats

import glmfmri as gf
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import Permutable, permutation_test
from glmfmri.similarity.compare import Comparer
from glmfmri.similarity.distances import Pairs
from validation.page import markdown_table, write_section

SUBJECTS, REGIONS, VOXELS, RUNS, VOLUMES, TR = 12, 1000, 12, 4, 100, 2.0
FAMILY, LOW, HIGH = 4, 0.03, 0.07
SIZES = dict(zip("abcdef", [0, 1, 2, 4, 6, 7], strict=True))
MODELS = ["size", "kind"]
MEASURES = {
    "Crossnobis, Spearman": {},
    "Crossnobis, whitened cosine": {"compare": "whitened-cosine"},
    "Crossnobis, regression": {"compare": "regression"},
    "Correlation, Spearman": {"distance": "correlation"},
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
        names = [*SIZES] * 3 if balanced else list("aaaaaabbbbcccddef".replace("bcde"[run], ""))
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


def analyse(rng: np.random.Generator, regions: int, balanced: bool, planted: float) -> dict:
    atlas = np.repeat(np.arange(regions), VOXELS) + 1
    results: dict[str, list] = {name: [] for name in MEASURES}
    for _ in range(SUBJECTS):
        patterns = subject(rng, regions, balanced, planted)
        for name, options in MEASURES.items():
            results[name].append(gf.rsa(patterns, MODELS, regions=atlas, **options))
    return results


def familywise(scores: pd.DataFrame, model: str, rng: np.random.Generator) -> float:
    """The share of families of a few regions in which a group's corrected test rejects."""
    own = scores[scores["model"] == model]
    values = own.pivot(index="participant_id", columns="region", values="score").to_numpy()
    options, rejected = InferenceOptions(sided="positive", permutations=199), []
    for _ in range(1000):
        # Regions are independent, so each subject may bring any of theirs.
        family = np.array([rng.choice(row, FAMILY, replace=False) for row in values])
        test = Permutable(family, np.ones((SUBJECTS, 1)), np.ones((1, 1)), "t")
        rejected.append(permutation_test(test, options).tests["voxel"].p.min() <= 0.05)
    return float(np.mean(rejected))


def similarity(rng: np.random.Generator, missed: list[str]) -> str:
    cells: dict[str, list[str]] = {name: [] for name in MEASURES}
    means = []
    for design, balanced in {"balanced": True, "unbalanced": False}.items():
        for name, results in analyse(rng, REGIONS, balanced, 0).items():
            group = gf.rsa_group(results, permutations=19)
            rates = (group.tests["p"] <= 0.05).groupby(group.tests["model"]).mean()
            between = (group.differences["p"] <= 0.05).mean()
            found = [*rates[MODELS], familywise(group.scores, "size", rng), between]
            found = [rate for rate in found if pd.notna(rate)]
            cells[name].append(", ".join(f"{100 * rate:.1f}" for rate in found))
            if not MEASURES[name]:
                distances = group.scores.query("model == 'distance'")["score"]
                mean, error = distances.mean(), distances.sem()
                means.append(f"{mean:.4f}±{error:.4f} in {design} runs ({rates['distance']:.1%})")
                found.append(rates["distance"])
                if abs(mean) > 3 * error:
                    missed.append(f"mean distance, {design}")
            if not all(LOW <= rate <= HIGH for rate in found):
                missed.append(f"{name}, {design}")
    group = gf.rsa_group(analyse(rng, 20, False, 0.3)["Crossnobis, Spearman"])
    planted = group.tests.groupby("model")[["mean", "lower_ceiling", "upper_ceiling"]].mean()
    (score, lower, upper), other = planted.loc["size"], planted.loc["kind", "mean"]
    if score < max(lower, other):
        missed.append("planted geometry")
    rows = [[name, *each] for name, each in cells.items()]
    return f"""\
`python -m validation.similarity` takes {SUBJECTS} subjects from scans to `rsa_group`, in
{REGIONS:,} regions where conditions do not differ. Cells give the percentage rejected at 5% for
each of two models, for the first corrected over regions, and for their difference.

{markdown_table(["Measure", "Balanced runs", "Unbalanced runs"], rows)}

Distances average (and their test rejects) {means[0]} and
{means[1]}. A planted geometry's model scores {score:.2f}, against
a noise ceiling of {lower:.2f}–{upper:.2f} and another model's {other:.2f}."""


def favoured(rng: np.random.Generator) -> str:
    """The worst case for ranks: a model that puts the commonest conditions furthest apart."""
    trials, runs, groups = np.array([10, 10, 10, 1, 1, 1]), 6, 1000
    pairs = Pairs(np.broadcast_to(np.arange(10) < trials[:, None], (runs, 6, 10)), "crossnobis")
    model, rates = -(1 / trials[np.array(pairs.ends)]).sum(axis=0), []
    for voxels in (VOXELS, 100):
        noise = (rng.normal(size=(SUBJECTS, runs, 6, voxels)) for _ in range(groups))
        means = (each / np.sqrt(trials)[:, None] for each in noise)
        distances = np.vstack([pairs.crossnobis(each, each) for each in means])
        for method in ("spearman", "regression"):
            scores = Comparer(method, pairs.is_measured).against(model[None])(distances)
            test = stats.ttest_1samp(scores.reshape(groups, -1).T, 0, alternative="greater")
            rates.append(np.mean(test.pvalue <= 0.05))
    return f"""\
At worst, with trials 10 to 1 and a model that follows them, Spearman rejects {rates[0]:.1%} in
{VOXELS} voxels and {rates[2]:.1%} in 100; regression rejects {rates[1]:.1%} and {rates[3]:.1%}."""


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


def encoding(rng: np.random.Generator, missed: list[str]) -> str:
    rows = []
    for features, share in [(10, 0), (10, 0.1), (10, 0.45), (100, 0.1), (100, 0.45), (600, 0.45)]:
        x, y, weights, result = encoded(rng, features, share, 50)
        ours, theirs = result.r_squared.mean(), himalaya_r_squared(x, y).mean()
        r = f"{np.corrcoef(weights.ravel(), result.weights.ravel())[0, 1]:.2f}" if share else ""
        rows.append([f"{features}, {share:.0%}", f"{ours:.4f}", f"{theirs:.4f}", r])
        if ours < theirs:
            missed.append(f"R² of {features} features with {share:.0%} signal")
    null = np.array([encoded(rng, 100, 0, 300)[-1].correlation for _ in range(SUBJECTS)])
    rate = np.mean(gf.fit_group(null).contrast("mean").p <= 0.05)
    if not LOW <= rate <= HIGH:
        missed.append("the group test of encoding")
    header = ["Features, signal", "Held-out R²", "himalaya's", "r with true weights"]
    return f"""\
Encoding models have {RUNS} runs of {VOLUMES} volumes. On noise their held-out correlation averages
{null.mean():.4f}, and its group test rejects {rate:.1%} of {null.shape[1]:,} voxels.

{markdown_table(header, rows)}"""


def main() -> int:
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    missed: list[str] = []
    parts = [part(np.random.default_rng(0), missed) for part in (similarity, encoding)]
    parts.insert(1, favoured(np.random.default_rng(0)))
    verdict = f"Otherwise missed: {'; '.join(missed) or 'none'}."
    text = "\n\n".join(["## Representational similarity and encoding", *parts, verdict])
    print(text)
    write_section("similarity", text)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
