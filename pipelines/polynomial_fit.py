"""A flexible polynomial over-fits a few noisy points. Ridge cures it, and Bayes adds error bands.

python pipelines/polynomial_fit.py OUT
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from sklearn.model_selection import GridSearchCV, LeaveOneOut

from glmfmri.models import BayesianRegression, LinearRegression, PolynomialBasis, Predictive, Ridge

SAMPLES, DEGREE, NOISE_SD = 16, 12, 0.2
GRID = np.linspace(-1, 1, 400)[:, None]


@dataclass(frozen=True)
class Result:
    test_error: dict[str, float]
    """Each model's root mean squared error on new observations."""
    coverage: float
    """The share of new observations inside the Bayesian 95% interval."""


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * x[:, 0])


def observe(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One noisy point at random within each of `count` equal parts of [−1, 1]."""
    x = 2 * (np.arange(count) + rng.random(count))[:, None] / count - 1
    return x, truth(x) + NOISE_SD * rng.standard_normal(count)


def main(out: Path, seed: int = 0) -> Result:
    rng = np.random.default_rng(seed)
    (x, y), (new_x, new_y) = observe(SAMPLES, rng), observe(5000, rng)
    expand = PolynomialBasis(DEGREE).fit(x).transform
    search = GridSearchCV(
        Ridge(),
        {"alpha": np.logspace(-6, 1, 8)},
        scoring="neg_mean_squared_error",
        cv=LeaveOneOut(),
    )
    bayesian = BayesianRegression().fit(expand(x), y)
    fits = {
        "Least squares": LinearRegression().fit(expand(x), y),
        "Ridge": search.fit(expand(x), y).best_estimator_,
        "Bayesian": bayesian,
    }
    lower, upper = bayesian.predictive(expand(new_x)).interval(0.95)
    result = Result(
        test_error={
            name: float(np.sqrt(np.mean((fit.predict(expand(new_x)) - new_y) ** 2)))
            for name, fit in fits.items()
        },
        coverage=float(np.mean((lower < new_y) & (new_y < upper))),
    )
    titles = [
        "Least squares, no penalty",
        f"Ridge, α = {fits['Ridge'].alpha:g} by cross-validation",
        f"Bayesian, α = {bayesian.alpha_:.2g} by evidence",
    ]
    curves = {
        f"{title}\nRMS error on new data: {result.test_error[name]:.2f}": fit.predict(expand(GRID))
        for title, (name, fit) in zip(titles, fits.items(), strict=True)
    }
    out.mkdir(parents=True, exist_ok=True)
    draw(x, y, curves, bayesian.predictive(expand(GRID))).savefig(out / "polynomial_fit.png")
    return result


def draw(x: np.ndarray, y: np.ndarray, curves: dict[str, np.ndarray], bands: Predictive) -> Figure:
    figure = Figure(figsize=(11, 4.4), dpi=130, layout=ConstrainedLayoutEngine(h_pad=0.1))
    panels = figure.subplots(1, 3, sharey=True)
    for panel, (title, curve) in zip(panels, curves.items(), strict=True):
        panel.plot(x, y, "o", color="black", markersize=4, zorder=3, label="Training data")
        panel.plot(GRID, truth(GRID), "--", color="0.35", label="True curve")
        panel.plot(GRID, curve, color="C0", label="Fit")
        panel.set(xlabel="x", xlim=(-1, 1), ylim=(-2, 2), xticks=[-1, -0.5, 0, 0.5, 1])
        panel.set_title(title, fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("y")
    for bounds, colour, label in [
        (bands.interval(), "#dbe9f6", "95% band for new data (noise + parameters)"),
        (bands.mean_interval(), "#9dc3e6", "95% band for the curve (parameters)"),
    ]:
        panels[2].fill_between(GRID[:, 0], *bounds, color=colour, label=label)
    legend = panels[2].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    figure.suptitle(
        f"A polynomial of degree {DEGREE} fitted to {SAMPLES} points (noise SD {NOISE_SD})"
    )
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="folder for the figure")
    print(main(parser.parse_args().out))
