"""How well each method recovers and decodes single trials: python -m validation.trials

Trials last 1 s, and their two classes come in random order. Intervals between onsets vary by a
third either way. Amplitudes have a mean of 1% and an SD of TRIAL_SD, plus a class pattern that is
stronger in more noise. r is over the trials of all runs, and is averaged over voxels.
"""

import argparse
import itertools
import sys
import warnings

import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from glmfmri.datasets.response import event_responses
from validation.page import markdown_table, write_section

RUNS, VOLUMES, VOXELS, TR = 5, 160, 150, 2.0
TRIAL_SD = 0.5
KINDS, INTERVALS = ("white", "ar1+white"), (3, 5, 10)
PATTERN_SD_BY_NOISE_SD = {0.05: 0.08, 0.2: 0.15, 0.6: 0.3}  # keeps accuracy off floor and ceiling
METHODS = ("lsa", "lss", "ridge")
MOST_LOSS, CLEAR_GAIN, STANDARD_ERRORS = 0.01, 0.05, 3


def simulate(
    kind: str, interval: float, noise: float, seed: int
) -> tuple[list[gf.Run], np.ndarray]:
    """One subject's runs, and their true amplitudes (trials, voxels)."""
    rng = np.random.default_rng([seed, KINDS.index(kind), interval, round(100 * noise)])
    patterns = rng.normal(0, PATTERN_SD_BY_NOISE_SD[noise], (2, VOXELS))
    times, runs, truth = TR * np.arange(VOLUMES), [], []
    for _ in range(RUNS):
        onsets = 4 + np.cumsum(interval * rng.uniform(2 / 3, 4 / 3, VOLUMES))
        onsets = onsets[onsets < times[-1] - 16]
        labels = rng.permutation(np.arange(len(onsets)) % 2)
        truth.append(rng.normal(1 + patterns[labels], TRIAL_SD))
        bold = 100 + event_responses(onsets, np.ones(len(onsets)), times) @ truth[-1]
        bold += noise * simulate_noise(kind, VOLUMES, VOXELS, TR, rng)
        events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": labels})
        runs.append(gf.Run(bold, events, tr=TR))
    return runs, np.vstack(truth)


def correlation(estimates: np.ndarray, truth: np.ndarray) -> float:
    a, b = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (estimates, truth))
    return float(np.mean(a * b))


def scores(runs: list[gf.Run], truth: np.ndarray) -> dict[str, float]:
    plain = gf.fit_trials(runs, scale="none", noise="ols")
    found = {"r unwhitened": correlation(plain.data, truth)}
    for method in METHODS:
        patterns = gf.fit_trials(runs, method=method, scale="none")
        found[f"r {method}"] = correlation(patterns.data, truth)
        found[f"accuracy {method}"] = gf.decode(patterns).accuracy
    return found


def lead(subjects: pd.DataFrame, measure: str) -> tuple[float, float]:
    """Ridge less the method that is better on average, and the standard error of that."""
    rival = subjects[[f"{measure} lsa", f"{measure} lss"]].mean().idxmax()
    differences = subjects[f"{measure} ridge"] - subjects[rival]
    return differences.mean(), differences.sem()


def table(results: dict[tuple, pd.DataFrame]) -> str:
    def cell(case: tuple, measure: str) -> str:
        methods = (*METHODS, "unwhitened") if measure == "r" else METHODS
        return ", ".join(f"{results[case][f'{measure} {name}'].mean():.3f}" for name in methods)

    columns = list(itertools.product(("r", "accuracy"), KINDS))
    rows = [
        [*setting, *(cell((kind, *setting), measure) for measure, kind in columns)]
        for setting in itertools.product(INTERVALS, PATTERN_SD_BY_NOISE_SD)
    ]
    return markdown_table(["Interval (s)", "Noise SD (%)", *map(", ".join, columns)], rows)


def targets(results: dict[tuple, pd.DataFrame]) -> list[tuple[str, str, bool]]:
    leads = [lead(subjects, "r")[0] for subjects in results.values()]
    errors = min(np.divide(*lead(subjects, "accuracy")) for subjects in results.values())
    return [
        (f"Least lead in r is over −{MOST_LOSS}", f"{min(leads):+.3f}", min(leads) > -MOST_LOSS),
        (f"Most lead in r is over {CLEAR_GAIN}", f"{max(leads):+.3f}", max(leads) > CLEAR_GAIN),
        (
            f"Least lead in accuracy is over −{STANDARD_ERRORS} standard errors",
            f"{errors:+.1f}",
            errors > -STANDARD_ERRORS,
        ),
    ]


def section(results: dict[tuple, pd.DataFrame], subjects: int) -> str:
    errors = [max(lead(each, name)[1] for each in results.values()) for name in ("r", "accuracy")]
    verdicts = [(text, value, "yes" if met else "**no**") for text, value, met in targets(results)]
    return f"""
## Single-trial estimates

`python -m validation.trials` simulates {subjects} subjects for each setting, with {RUNS} runs of
{VOLUMES} volumes and two classes. Cells give `lsa`, `lss` and `ridge`: their correlation r with the
true amplitudes (lastly for `ridge` without prewhitening), and the accuracy of `decode`.

{table(results)}

The lead of `ridge`, the default, over the better of the others has a standard error of at most
{errors[0]:.3f} in r and {errors[1]:.3f} in accuracy.

{markdown_table(["Target", "Found", "Met"], verdicts)}
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=10)
    count = parser.parse_args().subjects
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    results = {
        case: pd.DataFrame([scores(*simulate(*case, seed)) for seed in range(count)])
        for case in itertools.product(KINDS, INTERVALS, PATTERN_SD_BY_NOISE_SD)
    }
    text = section(results, count)
    print(text)
    write_section("trials", text)
    return int(not all(met for *_, met in targets(results)))


if __name__ == "__main__":
    sys.exit(main())
