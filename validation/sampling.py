"""False positives with uneven sample times or filtered data.

Each schedule has blocks and events in four noises, whose correlation is exponential (3 s or 10 s),
Gaussian or respiratory, plus white. Each filter is applied to white, AR(1) plus white and 1/f
noise, with periodic 20 s blocks, random blocks and events.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import fft, signal

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from validation.data import data_folder
from validation.noise import TESTS, Cell, pooled, rest_datasets, span
from validation.noise_trials import false_positives, holds, random_events
from validation.page import Default, Section, markdown_table

DESIGNS, SERIES, REAL_DESIGNS = 2, 1500, 45
TR, VOLUMES, CUTOFFS_HZ = 2.0, 200, (0.01, 0.02)
KINDS = ("periodic", "block", "event")
SCHEDULES = {
    "Bursts of 3 volumes, 1 s apart, every 10 s": (10 * np.arange(40)[:, None] + range(3)).ravel(),
    "Bursts of 7, 0.7 s apart, every 12 s": (12 * np.arange(30)[:, None] + 0.7 * np.r_[:7]).ravel(),
    "Intervals of 1 to 5 s at random": np.random.default_rng(0).uniform(1, 5, 150).cumsum(),
    "TR 2 with two pauses of 30 s": 2 * np.arange(150) + 30 * (np.arange(150) // 50),
    "TR 1, then TR 3": np.repeat([1, 3], 90).cumsum(),
}
CORRELATIONS = (
    lambda lag: 0.7 * np.exp(-lag / 3),
    lambda lag: 0.9 * np.exp(-lag / 10),
    lambda lag: 0.6 * np.exp(-0.5 * (lag / 2.5) ** 2),
    lambda lag: 0.4 * np.exp(-lag / 6) + 0.3 * np.exp(-lag / 8) * np.cos(2 * np.pi * 0.3 * lag),
)
NOISES = ("white", "ar1+white", "1/f")
Filter = Callable[[np.ndarray, float, float], np.ndarray]
"""Takes series (volumes, any) of mean zero, their TR and a cutoff in Hz."""


def without_cosines(series: np.ndarray, tr: float, hertz: float) -> np.ndarray:
    passed = np.arange(len(series)) > 2 * len(series) * tr * hertz
    return fft.idct(fft.dct(series, axis=0) * passed[:, None], axis=0)


def without_fourier_terms(series: np.ndarray, tr: float, hertz: float) -> np.ndarray:
    passed = fft.rfftfreq(len(series), tr) > hertz
    return fft.irfft(fft.rfft(series, axis=0) * passed[:, None], len(series), axis=0)


def butterworth(order: int) -> Filter:
    def apply(series: np.ndarray, tr: float, hertz: float) -> np.ndarray:
        sections = signal.butter(order, hertz, "highpass", fs=1 / tr, output="sos")
        return signal.sosfiltfilt(sections, series, axis=0)

    return apply


def without_running_line(series: np.ndarray, tr: float, hertz: float) -> np.ndarray:
    """Take out a local line, weighted by a Gaussian whose SD is half the cutoff's period."""
    times = tr * np.arange(len(series))
    lags = times - times[:, None]
    weights = np.exp(-0.5 * (2 * hertz * lags) ** 2)
    first, second = (np.sum(weights * lags**power, axis=1, keepdims=True) for power in (1, 2))
    smoother = weights * (second - first * lags)
    return series - smoother / smoother.sum(axis=1, keepdims=True) @ series


FILTERS: dict[str, Filter] = {
    "Cosines": without_cosines,
    "Fourier": without_fourier_terms,
    "Butterworth, order 2": butterworth(2),
    "Butterworth, order 5": butterworth(5),
    "Gaussian running line": without_running_line,
}


def events_of(kind: str, seconds: float, rng: np.random.Generator) -> pd.DataFrame:
    """`periodic` is 20 s on and 20 s off, with the two conditions in turn."""
    if kind != "periodic":
        return random_events(kind, seconds, rng)
    onsets = np.arange(rng.uniform(0, 20), seconds - 10, 40)
    labels = np.resize(["a", "b"], len(onsets))
    return pd.DataFrame({"onset": onsets, "duration": 20.0, "trial_type": labels})


def noise_at(
    times: np.ndarray, correlation: Callable, series: int, rng: np.random.Generator
) -> np.ndarray:
    """Noise of variance 1: `correlation` of the lag in seconds, and white noise for the rest."""
    covariance = correlation(np.abs(times - times[:, None]))
    np.fill_diagonal(covariance, 1)
    return np.linalg.cholesky(covariance) @ rng.standard_normal((len(times), series))


def cell_of(runs: list[gf.Run]) -> Cell:
    """Each run is fitted alone."""
    return Cell("", "", [false_positives([run]) for run in runs])


def schedule_cells(times: np.ndarray, folder: Path, rng: np.random.Generator) -> list[Cell]:
    sidecar = folder / "bold.json"
    sidecar.write_text(json.dumps({"VolumeTiming": times.tolist()}))

    def run(correlation: Callable, kind: str) -> gf.Run:
        data = 1000 + noise_at(times, correlation, SERIES, rng)
        return gf.Run(data, events_of(kind, times[-1], rng), sidecars=[sidecar])

    cells = [(correlation, kind) for correlation in CORRELATIONS for kind in ("block", "event")]
    return [cell_of([run(*cell) for _ in range(DESIGNS)]) for cell in cells]


def filtered_run(
    noise: np.ndarray, tr: float, apply: Filter, hertz: float, kind: str, rng: np.random.Generator
) -> gf.Run:
    data = 1000 + apply(noise - noise.mean(axis=0), tr, hertz)
    return gf.Run(data, events_of(kind, len(data) * tr, rng), tr=tr)


def filter_cells(apply: Filter, rng: np.random.Generator) -> list[Cell]:
    def run(noise: str, hertz: float, kind: str) -> gf.Run:
        series = simulate_noise(noise, VOLUMES, SERIES, TR, rng)
        return filtered_run(series, TR, apply, hertz, kind, rng)

    cells = [(noise, hertz, kind) for noise in NOISES for hertz in CUTOFFS_HZ for kind in KINDS]
    return [cell_of([run(*cell) for _ in range(DESIGNS)]) for cell in cells]


def real_cells(folder: Path, rng: np.random.Generator) -> list[Cell]:
    """Each ABIDE slice at 0.02 Hz, with the filters and the kinds of design in turn."""
    cells, filters = [], list(FILTERS.values())
    for name, (subjects, tr) in rest_datasets(folder).items():
        if name.startswith("ABIDE"):
            series = subjects[0][:, np.ptp(subjects[0], axis=0) > 0][:, ::3].astype(float)
            turns = [(filters[k % len(filters)], KINDS[k % 3]) for k in range(REAL_DESIGNS)]
            runs = [filtered_run(series, tr, apply, 0.02, kind, rng) for apply, kind in turns]
            cells.append(cell_of(runs))
    return cells


def row(name: str, cells: list[Cell]) -> list[str]:
    together = pooled(name, cells)
    texts = [name, str(len(together.fits))]
    for test in TESTS:
        _, strict, findings = 100 * together.mean(test)
        texts.append(f"{span(cells, test, 0)}, {strict:.2f}, {findings:.1f}")
    return texts


def validate() -> Section:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        simulated = {name: schedule_cells(t, Path(scratch), rng) for name, t in SCHEDULES.items()}
    simulated |= {name: filter_cells(apply, rng) for name, apply in FILTERS.items()}
    groups = simulated | {"All filters, ABIDE": real_cells(data_folder(), rng)}
    groups["All simulated"] = [cell for cells in simulated.values() for cell in cells]
    judged = [(name, pooled(name, cells), None) for name, cells in groups.items()]
    judged += [(name, cell, SERIES) for name, cells in simulated.items() for cell in cells]
    missed = dict.fromkeys(
        name
        for name, cell, series in judged
        for test in TESTS
        if not holds(cell[test], len(TESTS) * len(judged), series)
    )
    section = f"""
## Uneven sampling and filtered data

The first five rows are simulated scans whose volumes are not evenly spaced. The next five are
simulated data that were high-pass filtered before the fit, at 0.01 or 0.02 Hz. Cells have
[the three rates](#how-to-read-this-page). The first is a range over noises and designs, each with
{DESIGNS * SERIES:,} series.

{markdown_table(["Data", "Fits", *TESTS], [row(*group) for group in groups.items()])}
"""
    rates = pooled("", groups["All simulated"]).mean("t")
    default = Default("A subject's t, in uneven or filtered data", "Simulated noise", rates)
    return Section(section, [default], list(missed))
