"""Similarity analysis and encoding models through the whole chain, on noise and on planted truth.

    python -m validation.similarity

Each simulated subject has many independent regions, so one set of subjects gives many null groups.
"""

import warnings

import numpy as np
import pandas as pd
from himalaya.ridge import RidgeCV
from scipy import signal, stats

import glmfmri as gf
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import Permutable, permutation_test
from validation.page import markdown_table, write_section

SUBJECTS, REGIONS, VOXELS, RUNS, VOLUMES, TR = 12, 1000, 12, 4, 100, 2.0
FAMILY = 4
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


def similarity(rng: np.random.Generator) -> str:
    rows, means = [], []
    for design, balanced in {"Balanced": True, "Unbalanced": False}.items():
        for name, results in analyse(rng, REGIONS, balanced, 0).items():
            group = gf.rsa_group(results, permutations=19)
            rates = (group.tests["p"] <= 0.05).groupby(group.tests["model"]).mean()
            between = (group.differences["p"] <= 0.05).mean()
            found = [
                rates.get("distance"),
                rates[MODELS].mean(),
                familywise(group.scores, "size", rng),
            ]
            cells = ["" if pd.isna(rate) else f"{rate:.1%}" for rate in (*found, between)]
            rows.append([design, name, *cells])
            if name == "Crossnobis, Spearman":
                distances = group.scores.query("model == 'distance'")["score"]
                means.append(f"{distances.mean():.4f} ± {distances.sem():.4f} ({design.lower()})")
    group = gf.rsa_group(analyse(rng, 20, False, 0.3)["Crossnobis, Spearman"])
    planted = group.tests.groupby("model")[["mean", "lower_ceiling", "upper_ceiling"]].mean()
    size = planted.loc["size"]
    header = [
        "Runs",
        "Distance and comparison",
        "Mean distance",
        "A model",
        "Corrected",
        "Two models",
    ]
    return (
        f"Groups of {SUBJECTS} subjects go from {RUNS} runs of autocorrelated, spatially shared "
        f"noise through `fit_trials`, `rsa` and `rsa_group`, in {REGIONS:,} regions of {VOXELS} "
        "voxels. All "
        "6 conditions evoke the same pattern. Unbalanced runs have 1 to 6 trials of a "
        "condition, and "
        f"each lacks one. Distances average {' and '.join(means)}, with standard errors. "
        "The table "
        f"gives rejections at 5%; corrected tests are over {FAMILY} regions.\n\n"
        f"{markdown_table(header, rows)}\n\n"
        f"With a geometry planted in unbalanced runs, its model scores {size['mean']:.2f}, "
        "the noise "
        f"ceiling is {size['lower_ceiling']:.2f}–{size['upper_ceiling']:.2f}, and another model "
        f"scores {planted.loc['kind', 'mean']:.2f}."
    )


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


def encoding(rng: np.random.Generator) -> str:
    rows = []
    for features, share in [(10, 0), (10, 0.1), (10, 0.45), (100, 0.1), (100, 0.45), (600, 0.45)]:
        x, y, weights, result = encoded(rng, features, share, 50)
        recovered = np.corrcoef(weights.ravel(), result.weights.ravel())[0, 1] if share else None
        scores = (f"{each.mean():.4f}" for each in (result.r_squared, himalaya_r_squared(x, y)))
        rows.append([features, f"{share:.0%}", *scores, f"{recovered:.2f}" if share else ""])
    null = np.array([encoded(rng, 100, 0, 300)[-1].correlation for _ in range(SUBJECTS)])
    rate = np.mean(stats.ttest_1samp(null, 0, alternative="greater").pvalue <= 0.05)
    header = ["Features", "Mean signal share", "Held-out R²", "himalaya's", "r with true weights"]
    return (
        f"Encoding models of convolved features, in {RUNS} runs of {VOLUMES} volumes with the same "
        "noise. himalaya's `RidgeCV` has the same folds, and 25 penalties for each voxel.\n\n"
        f"{markdown_table(header, rows)}\n\n"
        f"On noise the held-out correlation averages {null.mean():.4f}, and its one-sided test "
        "over "
        f"{SUBJECTS} subjects rejects {rate:.1%} of {null.shape[1]:,} voxels."
    )


def main() -> None:
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    parts = [part(np.random.default_rng(0)) for part in (similarity, encoding)]
    text = "\n\n".join(["## Representational similarity and encoding", *parts])
    print(text)
    write_section("similarity", text)


if __name__ == "__main__":
    main()
