"""False positives, power and coverage of the first-level model, on one kind of data at a time."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from nilearn.glm import compute_contrast
from nilearn.glm.first_level import run_glm
from scipy import linalg, stats

import glmfmri as gf
from glmfmri.datasets.noise import noise_autocorrelation, simulate_noise
from glmfmri.datasets.paradigms import expand_motion, simulate_motion
from validation.rates import FALSE_ALARM, FALSE_DISCOVERY_RATE, any_finding, limit

LEVELS = np.array([0.05, 0.001])
LEAST_RATE = 0.04  # a test that rejects less than this at 5% wastes power
# The effect, in standard errors, that a two-sided z test at 5% finds 80% of the time.
EFFECT_FOR_80_PERCENT = stats.norm.isf(0.025) + stats.norm.ppf(0.8)
MIXED_RHOS = np.linspace(0, 0.7, 8)
PEER_SERIES = 1000


@dataclass(frozen=True)
class Setting:
    tr: float
    volumes: int
    design: str
    confounds: bool = False
    censored: bool = False
    runs: int = 1

    def __str__(self) -> str:
        extras = ["24 confounds"] * self.confounds + ["10% censored"] * self.censored
        length = f"{self.runs} × {self.volumes}" if self.runs > 1 else self.volumes
        return ", ".join([f"TR {self.tr:g}", f"{length} volumes", self.design, *extras])


def random_events(design: str, seconds: float, rng: np.random.Generator) -> pd.DataFrame:
    """Two conditions, starting at a random phase: blocks of 10–30 s, or 1 s trials 3–9 s apart."""
    count = int(seconds) + 4
    if design == "block":
        duration = min(rng.uniform(10, 30), seconds / 7)
        gaps = duration * rng.uniform(0.5, 1.0, count)
    else:
        duration, gaps = 1.0, rng.uniform(2, 8, count)
    onsets = np.cumsum(duration + gaps) - rng.uniform(1, 2.5) * (duration + gaps[0])
    onsets = onsets[(onsets > -duration) & (onsets < seconds - 6)]
    labels = rng.permutation(np.resize(["a", "b"], len(onsets)))
    return pd.DataFrame({"onset": onsets, "duration": duration, "trial_type": labels})


def null_run(
    kind: str, parameters: dict, setting: Setting, series: int, rng: np.random.Generator
) -> gf.Run:
    volumes, tr = setting.volumes, setting.tr
    if kind == "mixed":
        noise = np.empty((volumes, series))
        for k, rho in enumerate(MIXED_RHOS):
            part = noise[:, k :: len(MIXED_RHOS)]
            part[:] = simulate_noise("ar1", volumes, part.shape[1], tr, rng, rho=rho)
    else:
        noise = simulate_noise(kind, volumes, series, tr, rng, **parameters)
    confounds = expand_motion(simulate_motion(volumes, rng)) if setting.confounds else None
    censor = None
    if setting.censored:  # half of them in one stretch, as after a movement
        order = np.roll(np.arange(volumes), rng.integers(volumes))
        stretch = volumes // 20
        censor = [*order[:stretch], *rng.choice(order[stretch:], stretch, replace=False)]
    events = random_events(setting.design, volumes * tr, rng)
    return gf.Run(1000 + noise, events, confounds, tr=tr, censor=censor)


def quiet_fit(runs: list[gf.Run]) -> gf.Fit:
    with warnings.catch_warnings(action="ignore", category=gf.GlmfmriWarning):
        return gf.fit_glm(runs, scale="none")


def rates(p: np.ndarray) -> np.ndarray:
    return (p[np.isfinite(p)] < LEVELS[:, None]).mean(axis=1)


def two_sided(p: np.ndarray) -> np.ndarray:
    return 2 * np.minimum(p, 1 - p)


def null_figures(*maps: np.ndarray) -> np.ndarray:
    """The shares rejected at `LEVELS`, and whether FDR finds anything, averaged over maps of p."""
    return np.mean([[*rates(p), any_finding(p)] for p in maps], axis=0)


def standard_error(fits: np.ndarray) -> np.ndarray:
    """Of the mean of (fits, figures)."""
    return fits.std(axis=0, ddof=1) / np.sqrt(len(fits))


def holds(figures: Sequence[np.ndarray], cells: int, series: int | None = None) -> bool:
    """Whether the `null_figures` of independent fits are those of a calibrated test, within chance.

    A script that judges `cells` such sets raises a false alarm at most 1% of the time. If a fit
    has `series` independent series the rates are binomial. Real voxels are not independent, so
    there the standard error comes from the spread over fits.
    """
    fits = np.array(figures)
    checks = cells * (len(LEVELS) + 2)
    *rejected, findings = fits.mean(axis=0)
    if series:
        highest = np.array([limit(level, len(fits) * series, checks) for level in LEVELS])
        lowest = 1 - limit(1 - LEAST_RATE, len(fits) * series, checks)
    else:
        margin = stats.t.isf(FALSE_ALARM / checks, len(fits) - 1) * standard_error(fits)[:-1]
        highest, lowest = LEVELS + margin, LEAST_RATE - margin[0]
    most_findings = limit(FALSE_DISCOVERY_RATE, len(fits), checks)
    return bool(np.all(rejected <= highest) and rejected[0] >= lowest and findings <= most_findings)


def as_text(figures: Sequence[np.ndarray]) -> str:
    """The mean `null_figures` in percent, the two rates with their standard errors."""
    mean, error = 100 * np.mean(figures, axis=0), 100 * standard_error(np.array(figures))
    return f"{mean[0]:.1f}±{error[0]:.1f}, {mean[1]:.2f}±{error[1]:.2f}, {mean[2]:.1f}"


def false_positives(runs: list[gf.Run], peer: bool = False) -> dict[str, np.ndarray]:
    """The `null_figures` of each test. t is two-sided, for `a` and for `a - b`."""
    fit = quiet_fit(runs)
    with warnings.catch_warnings(action="ignore", category=gf.GlmfmriWarning):
        p = np.array([two_sided(fit.contrast(spec).p) for spec in ("a", "a - b")])
        figures = {"t": null_figures(*p), "F": null_figures(fit.contrast(["a", "b"]).p)}
    figures["last of eight"] = null_figures(*p[:, len(MIXED_RHOS) - 1 :: len(MIXED_RHOS)])
    if peer:
        figures["nilearn"] = null_figures(*_nilearn_p(runs, fit))
    return figures


def _nilearn_p(runs: list[gf.Run], fit: gf.Fit) -> np.ndarray:
    """nilearn's default AR(1) fit and its way of adding runs, on the same designs."""
    tested = np.flatnonzero(np.all([run.tested for run in fit.runs], axis=0))
    chosen = np.random.default_rng(0).permutation(tested)[:PEER_SERIES]
    contrasts = []
    for run, design in zip(runs, fit.designs, strict=True):
        matrix = design.frame[design.kept]
        matrix = matrix / np.where(matrix.columns.isin(["a", "b"]), 1, matrix.abs().max())
        labels, results = run_glm(run.bold[design.kept][:, chosen], matrix.to_numpy())
        a, b = (np.asarray(matrix.columns == name, float) for name in "ab")
        contrasts.append([compute_contrast(labels, results, row, "t") for row in (a, a - b)])
    totals = [sum(others, first) for first, *others in zip(*contrasts, strict=True)]
    return two_sided(np.array([total.p_value() for total in totals]))


def recovery(run: gf.Run, kind: str, parameters: dict) -> np.ndarray:
    """Power over 80%, estimate over truth, and the coverage of 95% intervals, for `a - b`.

    The planted effect is the one that GLS with the true covariance finds 80% of the time.
    """
    volumes = len(run.bold)
    with warnings.catch_warnings(action="ignore", category=gf.GlmfmriWarning):
        times = run.tr * np.arange(volumes)
        design = gf.design_matrix(run.events, times, run.confounds, censor=run.censor)
    truth = linalg.toeplitz(noise_autocorrelation(kind, volumes, run.tr, **parameters))
    root = linalg.cholesky(truth[np.ix_(design.kept, design.kept)], lower=True)
    whitened = linalg.solve_triangular(root, design.frame[design.kept], lower=True)
    lengths = np.linalg.norm(whitened, axis=0)
    estimator = np.linalg.pinv(whitened / lengths) / lengths[:, None]
    a, b = (estimator[design.frame.columns.get_loc(name)] for name in "ab")
    size = EFFECT_FOR_80_PERCENT * np.linalg.norm(a - b)

    data = run.bold + size * design.frame[["a"]].to_numpy()
    planted = gf.Run(data, run.events, run.confounds, tr=run.tr, censor=run.censor)
    con = quiet_fit([planted]).contrast("a - b")
    margin = stats.t.isf(0.025, con.dof[0]) * np.sqrt(con.variance)
    covered = np.abs(con.effect - size) < margin
    return np.array(
        [np.mean(two_sided(con.p) < 0.05) / 0.8, con.effect.mean() / size, covered.mean()]
    )
