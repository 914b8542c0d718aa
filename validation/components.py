"""Why contrast maps get no noise components: python -m validation.components

Four ways to learn components from a run's own voxels are tried as confounds on real rest, without
a response and with one in a fifth of the voxels. None of them is part of glmfmri.

- Pool: the principal components of the voxels with |z| < QUIET_Z, as in GLMdenoise.
- Robust: factors of the residuals, whose share of the task comes from a robust regression of all
  voxels' effects on their loadings, as in RUV-4 and CATE.
- Cross-fitted: the same, learnt from the pool in one half of the voxels and used in the other.
- Guarded: robust, less any factor with MOST_OVERLAP of its variance in responsive voxels.

The network is the fifth of voxels that correlate most with a random seed.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import glmfmri as gf
from glmfmri.glm.run_fit import FactoredDesign
from validation.noise import rest_datasets
from validation.noise_trials import random_events, rates, two_sided
from validation.page import markdown_table, write_section

COMPONENTS, VOLUMES, VOXELS = 6, 300, 800
NETWORKS, GROUP, PLANTED_T = 4, 10, 3.0
QUIET_Z, BIWEIGHT_SDS, MOST_OVERLAP = 3.0, 3.0, 0.1
TARGET = (0.035, 0.065, 0.0025)


def robust_fit(predictors: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Least absolute deviations, as a start for Tukey's biweight."""
    weights = np.ones(len(target))
    for step in range(30):
        weighted = predictors.T * weights
        coefficients = np.linalg.lstsq(weighted @ predictors, weighted @ target)[0]
        errors = np.abs(target - predictors @ coefficients)
        if step < 15:
            weights, sd = 1 / np.maximum(errors, 1e-3 * errors.mean()), np.median(errors) / 0.6745
        else:
            weights = np.clip(1 - (errors / (BIWEIGHT_SDS * sd)) ** 2, 0, None) ** 2
    return coefficients


class Experiment:
    """One run, fitted in each way. Every method returns a fit's p, z and effect, (3, voxels)."""

    def __init__(self, data: np.ndarray, events: pd.DataFrame, tr: float) -> None:
        self.data, self.events, self.tr = data, events, tr
        factors = FactoredDesign.of(gf.design_matrix(events, tr * np.arange(len(data)))).factors
        residuals = data - factors.basis @ (factors.basis.T @ data)
        self.task, sd = factors.basis[:, factors.nuisance_rank :], residuals.std(axis=0)
        self.residuals, self.coordinates = residuals / sd, self.task.T @ data / sd
        self.plain = self.fit(None)
        self.quiet = np.abs(self.plain[1]) < QUIET_Z

    def fit(self, confounds: np.ndarray | None) -> np.ndarray:
        run = gf.Run(self.data, self.events, confounds, tr=self.tr)
        con = gf.fit_glm(run, np.ones(self.data.shape[1], bool), scale="none").contrast("a")
        return np.array([two_sided(con.p), con.z, con.effect])

    def factors(self, voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Time courses and loadings, as in CATE: each factor's share of the task is the robust
        slope of the voxels' effects on their loadings."""
        residuals = self.residuals[:, voxels]
        courses = np.linalg.eigh(residuals @ residuals.T)[1][:, -COMPONENTS:]
        loadings = residuals.T @ courses
        precision = 1 / np.maximum((residuals - courses @ loadings.T).std(axis=0), 0.1)
        shares = [
            robust_fit(loadings * precision[:, None], effects * precision)
            for effects in self.coordinates[:, voxels]
        ]
        return courses + self.task @ np.array(shares), loadings

    def none(self) -> np.ndarray:
        return self.plain

    def pool(self) -> np.ndarray:
        series = (self.residuals + self.task @ self.coordinates)[:, self.quiet]
        return self.fit(np.linalg.eigh(series @ series.T)[1][:, -COMPONENTS:])

    def cross_fitted(self) -> np.ndarray:
        odd = np.arange(len(self.quiet)) % 2 == 1
        from_even, from_odd = (self.fit(self.factors(half & self.quiet)[0]) for half in (~odd, odd))
        return np.where(odd, from_even, from_odd)

    def robust(self) -> np.ndarray:
        self.courses, self.loadings = self.factors(np.ones(len(self.quiet), bool))
        self.adjusted = self.fit(self.courses)
        return self.adjusted

    def guarded(self) -> np.ndarray:
        """This builds on `robust`."""
        responds = ~self.quiet | (np.abs(self.adjusted[1]) >= QUIET_Z)
        squares = self.loadings**2
        safe = squares[responds].sum(axis=0) < MOST_OVERLAP * squares.sum(axis=0)
        return self.fit(self.courses[:, safe]) if safe.any() else self.plain


METHODS = {
    "None": Experiment.none,
    "Pool": Experiment.pool,
    "Robust": Experiment.robust,
    "Cross-fitted": Experiment.cross_fitted,
    "Guarded": Experiment.guarded,
}


def one_group(subjects: list[np.ndarray], tr: float, kind: str, seed: int) -> list[dict]:
    """Each method's rates over a group of runs in which the same network responds."""
    rng = np.random.default_rng(seed)
    correlations = np.mean([np.corrcoef(data.T) for data in subjects], axis=0)
    closeness = correlations[rng.integers(len(correlations))]
    network = closeness > np.quantile(closeness, 0.8)
    resting, responding = ({name: [] for name in METHODS} for _ in range(2))
    for number in range(GROUP):
        data = subjects[number % len(subjects)]
        start = rng.integers(max(len(data) - VOLUMES, 0) + 1)
        data = data[start : start + VOLUMES]
        events = random_events(kind, len(data) * tr, rng)
        rest = Experiment(data, events, tr)
        error = rest.plain[2] / rest.plain[1]
        regressor = gf.design_matrix(events, tr * np.arange(len(data))).frame["a"]
        task = Experiment(data + np.outer(regressor, PLANTED_T * error * network), events, tr)
        for name, method in METHODS.items():
            resting[name].append(method(rest))
            responding[name].append(method(task))
    rows = []
    for name in METHODS:
        p, _, effects = np.swapaxes(responding[name], 0, 1)
        found = [
            *rates(np.array(resting[name])[:, 0]),
            *rates(p[:, ~network]),
            rates(stats.ttest_1samp(effects[:, ~network], 0).pvalue)[0],
            rates(p[:, network])[1],
        ]
        rows.append({"method": name} | dict(zip(COLUMNS, found, strict=True)))
    return rows


COLUMNS = ["Rest, 5%", "Rest, 0.1%", "Null voxels, 5%", "Null voxels, 0.1%", "Group, 5%", "Power"]


def rest_sets(folder: Path) -> list[tuple[list[np.ndarray], float]]:
    parcels = [np.load(path)["bold"] for path in sorted(folder.glob("rest-hcp-parcels/*.npz"))]
    sets = []
    for subjects, tr in [*rest_datasets(folder).values(), (parcels, 0.72)]:
        varied = np.flatnonzero(np.all([data.std(axis=0) > 0 for data in subjects], axis=0))
        chosen = varied[:: 1 + len(varied) // VOXELS]
        sets.append(([data[:, chosen].astype(float) for data in subjects], tr))
    return sets


def section(results: pd.DataFrame) -> str:
    by_set = 100 * results.groupby(["method", "set"], sort=False).mean()
    rows = []
    for name in METHODS:
        low, high = by_set.loc[name].min(), by_set.loc[name].max()
        digits = {column: 2 if "0.1%" in column else 1 for column in COLUMNS}
        rows.append([name, *(f"{low[c]:.{n}f}–{high[c]:.{n}f}" for c, n in digits.items())])
    return f"""
## Noise components in contrast maps

`python -m validation.components` tries four ways to learn {COMPONENTS} confounds from a run's own
voxels. Percentages range over four sets of real rest, each with {NETWORKS * GROUP} designs.
A response of t = {PLANTED_T:g} is then planted in a network. "Null voxels" are the others,
"Group" tests them over {GROUP} runs, and power is at p < 0.001.

{markdown_table(["Components", *COLUMNS], rows)}

A network's response looks like its noise following the task. Subtracting it gives null voxels an
opposite effect, alike in every subject. So `denoise` is for trial estimates only.
"""


def main() -> int:
    if not (folder := os.environ.get("GLMFMRI_TEST_DATA")):
        sys.exit("Set GLMFMRI_TEST_DATA to the folder that holds the resting data.")
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    results = pd.DataFrame(
        row | {"set": number}
        for number, (subjects, tr) in enumerate(rest_sets(Path(folder)))
        for seed in range(NETWORKS)
        for row in one_group(subjects, tr, ("block", "event")[seed % 2], seed)
    )
    text = section(results)
    print(text)
    write_section("components", text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
