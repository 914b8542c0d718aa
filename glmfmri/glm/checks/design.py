"""Checks that need a design and no data. Variances are those under white noise of variance 1."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from glmfmri.design import Design
from glmfmri.errors import listing
from glmfmri.glm.across_runs import can_estimate, independent_rows, placement
from glmfmri.glm.checks.findings import Finding, in_runs
from glmfmri.glm.checks.scan import LEAST_DOF, has_onsets, smooth_spectrum
from glmfmri.glm.expressions import Weights
from glmfmri.glm.factorise import factorise
from glmfmri.glm.noise.modes import cosine_transform
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.parallel import serial_blas

MOST_INFLATION = 10.0
MOST_LOST = 2 / 3
MOST_CORRELATION = 0.4
MOST_CENSORED = 0.25
MOST_ON_ONE_EVENT = 0.25
_PEAK_FROM, _PEAK_TO = 2.0, 10.0  # seconds after an event's onset, and after its end
_FREQUENCIES = 10  # to smooth over: the spectrum of a single series is rough


def check_contrasts(
    runs: Sequence[FactoredDesign], contrasts: Mapping[str, Weights]
) -> list[Finding]:
    """Efficiency, variance inflation and what drift takes, over the runs that can estimate each."""
    checker = DesignChecker(runs)
    return [finding for item in contrasts.items() for finding in checker.check(*item)]


class DesignChecker:
    """Does `check_contrasts` for one contrast at a time, and factorises the designs only once."""

    def __init__(self, runs: Sequence[FactoredDesign]) -> None:
        with serial_blas():
            self._models = [_Variants(run) for run in runs]

    def check(self, name: str, weights: Weights) -> list[Finding]:
        with serial_blas():
            return _check(self._models, name, weights)


class _Variants:
    """A run's design, and the same with some of its columns left out."""

    def __init__(self, run: FactoredDesign) -> None:
        self.run, self._matrix = run, run.design.frame.to_numpy()
        self._drift = run.design.frame.columns.isin(run.design.drift_columns)
        self._filtered = self._root(run.is_task | self._drift)
        self._unfiltered = self._root(run.is_task)
        self._sizes = np.square(_less_drift(run, self._matrix)).sum(axis=0)
        self.event_counts = Counter(fitted_events(run.design, run.factors.kept))

    def _root(self, columns: np.ndarray) -> np.ndarray:
        """R (all columns, rank), with RRᵀ the covariance of β given these and the constant."""
        constant = self.run.design.frame.columns == self.run.design.constant_column
        used = columns | constant
        position = int(constant[used].argmax())
        of_used = factorise(self._matrix[:, used], self.run.factors.kept, columns[used], position)
        root = np.zeros((len(used), of_used.rank))
        root[used] = of_used.to_betas
        return root

    def covariances(self, rows: np.ndarray, kind: str) -> list[np.ndarray]:
        """Of `rows` @ β: as it is; free of collinearity; without confounds; without drift too."""
        named = np.abs(rows).max(axis=0) > 1e-12
        if kind == "F":  # an F test does not need to tell its own columns apart
            apart = rows @ self._root(named | self._drift)
        else:
            apart = rows[:, named] / np.sqrt(self._sizes[named])
        full = rows @ self.run.factors.to_betas
        return [r @ r.T for r in (full, apart, rows @ self._filtered, rows @ self._unfiltered)]


def _check(models: Sequence[_Variants], name: str, weights: Weights) -> list[Finding]:
    """Findings on one contrast: its variance inflation, its loss to the filter, and lone events."""
    usable = [model for model in models if can_estimate(model.run, weights)]
    if not usable or not weights.task_only:
        why = "no single run can estimate it" if weights.task_only else "it tests nuisance columns"
        text = f"The design was not checked for {name!r}, as {why}."
        return [Finding("variance_inflation", "skipped", text, contrast=name)]
    basis, rows = independent_rows(weights)
    by_run = [one.covariances(basis @ placement(weights, one.run), weights.kind) for one in usable]
    full, apart, filtered, unfiltered = np.linalg.inv(np.linalg.inv(by_run).sum(axis=0))
    efficiency = float(len(rows) / np.trace(rows @ full @ rows.T))
    inflation = float(np.trace(np.linalg.solve(apart, full)) / len(basis))
    lost = max(1 - float(np.trace(np.linalg.solve(filtered, unfiltered)) / len(basis)), 0.0)
    single = _single_events(usable, name, weights)
    return [_inflation(name, efficiency, inflation), _high_pass(name, lost), *single]


def _single_events(models: Sequence[_Variants], name: str, weights: Weights) -> list[Finding]:
    """A warning if one event carries much of either side of a contrast, in these runs together."""
    designs = [model.run.design for model in models]
    if not all(map(has_onsets, designs)):
        return []
    counts = sum((model.event_counts for model in models), Counter[str]())
    terms = {c: term for design in designs for term, basis in design.terms.items() for c in basis}
    named = np.array([terms[column] for column in weights.columns])
    sides = np.maximum(np.vstack([weights.matrix, -weights.matrix]), 0)
    sides = sides[sides.any(axis=1)]
    shares = sides / sides.sum(axis=1, keepdims=True)
    single = [
        term
        for term in sorted(set(named.tolist()))
        if counts[term] == 1 and shares[:, named == term].sum(axis=1).max() >= MOST_ON_ONE_EVENT
    ]
    if not single:
        return []
    text = (
        f"{name!r} rests on a single event of {listing(single)}, so it cannot tell the condition "
        "from whatever else happened at that moment. Merge the condition with another, or leave "
        "this subject out of the contrast."
    )
    return [Finding("events", "warning", text, {"conditions": single}, contrast=name)]


def fitted_events(design: Design, kept: np.ndarray) -> list[str]:
    """The condition of each event whose response has a fitted volume around its peak."""
    if "onset" not in design.events:  # folders up to version 0.2 saved no events
        return []
    events, times = design.events, design.frame_times[kept]
    onsets, durations = events["onset"].to_numpy(float), events["duration"].to_numpy(float)
    first = np.searchsorted(times, onsets + _PEAK_FROM)
    last = np.searchsorted(times, onsets + durations + _PEAK_TO, "right")
    return events["trial_type"].to_numpy()[first < last].tolist()


def _less_drift(run: FactoredDesign, columns: np.ndarray) -> np.ndarray:
    """What drift and the constant leave of `columns`, and zero in volumes that are not fitted."""
    kept = run.factors.kept[:, None]
    slow = run.design.frame[[*run.design.drift_columns, run.design.constant_column]].to_numpy()
    columns = np.where(kept, columns, 0)
    return columns - (slow * kept) @ np.linalg.lstsq(slow * kept, columns)[0]


def _inflation(name: str, efficiency: float, inflation: float) -> Finding:
    numbers = {"efficiency": efficiency, "variance_inflation": inflation}
    if inflation <= MOST_INFLATION:
        text = f"{name!r} has a variance inflation of {inflation:.1f}."
        return Finding("variance_inflation", "ok", text, numbers, contrast=name)
    text = (
        f"The variance of {name!r} is inflated {inflation:,.0f} times, because its regressors "
        "resemble each other, other columns or the baseline. Its test is valid but weak. Compare "
        "conditions that the design separates, merge those that it does not or use fewer "
        "confounds; in a new design, add rest and vary the intervals."
    )
    return Finding("variance_inflation", "warning", text, numbers, contrast=name)


def _high_pass(name: str, lost: float) -> Finding:
    text = f"The drift terms take {lost:.0%} of the power of {name!r}."
    if lost <= MOST_LOST:
        return Finding("high_pass", "ok", text, {"lost": lost}, contrast=name)
    text += (
        " Set high_pass (--high-pass) to at least twice the time in which its conditions repeat; "
        "in a new design, alternate them more quickly."
    )
    return Finding("high_pass", "warning", text, {"lost": lost}, contrast=name)


def check_dof(runs: Sequence[FactoredDesign]) -> list[Finding]:
    """Warn of each run that has few degrees of freedom left, in all or for its length."""
    findings = []
    for number, run in enumerate(runs, 1):
        dof, rank, volumes = run.factors.dof, run.factors.rank, len(run.factors.kept)
        if dof < max(LEAST_DOF, volumes / 4):
            text = (
                f"{in_runs([number], len(runs))}Only {dof} degrees of freedom remain of {volumes} "
                f"volumes, after {rank} columns and {volumes - rank - dof} volumes left out, so "
                "the noise is poorly known and tests are weak. Use fewer confounds or a smaller "
                "response basis, censor less, or leave the run out."
            )
            findings.append(Finding("degrees_of_freedom", "warning", text, {"dof": dof}, (number,)))
    least = min(run.factors.dof for run in runs)
    text = f"At least {least} degrees of freedom remain in every run."
    return findings or [Finding("degrees_of_freedom", "ok", text, {"dof": least})]


def check_censoring(runs: Sequence[FactoredDesign]) -> list[Finding]:
    """A warning for each run that lost many volumes, to censoring or as outliers."""
    shares, findings = [float(1 - run.factors.kept.mean()) for run in runs], []
    for number, share in enumerate(shares, 1):
        if share > MOST_CENSORED:
            text = (
                f"{in_runs([number], len(runs))}{share:.0%} of the volumes are censored. What "
                "spoilt them often spoils the rest too, and the events that remain may not be "
                "typical. Look at the run's motion, and consider leaving the run out."
            )
            findings.append(Finding("censoring", "warning", text, {"censored": share}, (number,)))
    text = f"At most {max(shares):.0%} of any run's volumes are censored."
    return findings or [Finding("censoring", "ok", text, {"censored": max(shares)})]


def check_motion(runs: Sequence[FactoredDesign], motion: Sequence[pd.DataFrame]) -> list[Finding]:
    """`motion` has each run's measures of head motion as columns, or no columns if unknown."""
    worst_by_run: dict[int, Mapping] = {}
    for number, (run, table) in enumerate(zip(runs, motion, strict=True), 1):
        if table.shape[1] and run.design.terms:
            worst_by_run[number] = _most_correlated(run, table)
    if not worst_by_run:
        return [Finding("motion", "skipped", "Head motion is not known, so it was not checked.")]
    findings = []
    for number, pair in worst_by_run.items():
        if abs(pair["correlation"]) > MOST_CORRELATION and pair["p"] * len(worst_by_run) < 0.01:
            text = (
                f"{in_runs([number], len(runs))}The head moves with the task: {pair['column']!r} "
                f"correlates {pair['correlation']:.2f} with {pair['motion']!r}. Motion can pass "
                "for a response, and motion confounds remove a real one with it. Compare the maps "
                "with and without those confounds, and distrust effects at the brain's edge."
            )
            findings.append(Finding("motion", "warning", text, pair, (number,)))
    text = "No task regressor follows head motion both closely and beyond chance."
    closest = min(worst_by_run.values(), key=lambda pair: pair["p"])
    return findings or [Finding("motion", "ok", text, closest)]


def _most_correlated(run: FactoredDesign, table: pd.DataFrame) -> dict:
    """The pair that is least likely by chance, which slow series have plenty of.

    The variance of a chance correlation is the overlap of the two spectra (Bartlett's formula).
    """
    design = run.design
    names = [columns[0] for columns in design.terms.values()]
    task, motion = (
        cosine_transform(_unit(_less_drift(run, np.nan_to_num(frame.to_numpy(float)))))
        for frame in (design.frame[names], table)
    )
    free = (np.arange(len(task)) > len(design.drift_columns)) + 1e-6
    spectra = smooth_spectrum(motion.T**2, design.tr, _FREQUENCIES)
    spectra /= smooth_spectrum(free, design.tr, _FREQUENCIES)
    samples = 1 / np.maximum(task.T**2 @ spectra.T, 1 / len(task))
    r = np.clip(task.T @ motion, -0.9999, 0.9999)
    z = np.abs(np.arctanh(r)) * np.sqrt(np.maximum(samples - 3, 1))
    # A pair that correlates closely goes before any that does not.
    priority = z * (1 + 1e3 * (np.abs(r) > MOST_CORRELATION))
    row, column = np.unravel_index(priority.argmax(), z.shape)
    return {
        "column": names[row],
        "motion": table.columns[column],
        "correlation": float(r[row, column]),
        "p": min(float(2 * special.ndtr(-z[row, column]) * z.size), 1.0),
    }


def _unit(columns: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(columns, axis=0)
    return columns / np.where(sizes > 1e-12, sizes, np.inf)
