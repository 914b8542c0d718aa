"""Five optimisers minimise the same linear, logistic and softmax objectives.

python pipelines/optimiser_convergence.py OUT
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from glmfmri.models import LogisticRegression, Ridge, SoftmaxRegression

SAMPLES, FEATURES, STEPS, FLOOR = 300, 20, 1000, 1e-10
SOLVERS = {
    "newton": ("Newton", "#000000"),
    "lbfgs": ("L-BFGS", "#0072b2"),
    "gd": ("Gradient descent", "#009e73"),
    "sgd": ("Stochastic descent, batches of 32", "#e69f00"),
    "random": ("Random search", "#cc79a7"),
}

Result = dict[str, dict[str, np.ndarray]]
"""For each model and solver, (objective − minimum) / minimum at the start and after each step."""


def main(out: Path, seed: int = 0) -> Result:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((SAMPLES, FEATURES)) + 0.5 * rng.standard_normal((SAMPLES, 1))
    scores = x @ rng.normal(0, 0.3, (FEATURES, 4)) + rng.gumbel(size=(SAMPLES, 4))
    problems = {
        "Ridge regression": (Ridge(), scores[:, 0]),
        "Logistic regression": (LogisticRegression(), scores[:, 0] > scores[:, 1]),
        "Softmax regression, 4 classes": (SoftmaxRegression(), scores.argmax(axis=1)),
    }
    result: Result = {}
    for name, (model, y) in problems.items():
        minimum = model.fit(x, y).loss_history_[-1]
        result[name] = {}
        for solver in SOLVERS:
            contender = clone(model).set_params(solver=solver, tol=FLOOR, max_iter=STEPS)
            # The slow solvers are meant to run out of steps here.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                result[name][solver] = contender.fit(x, y).loss_history_ / minimum - 1
    out.mkdir(parents=True, exist_ok=True)
    draw(result).savefig(out / "optimiser_convergence.png")
    return result


def draw(result: Result) -> Figure:
    figure = Figure(figsize=(11, 4.4), dpi=130, layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for panel, (name, histories) in zip(panels, result.items(), strict=True):
        for solver, (label, colour) in SOLVERS.items():
            excess = np.maximum(histories[solver], FLOOR)
            if excess[-1] == FLOOR:
                excess = excess[: excess.argmin() + 1]
                panel.plot(len(excess) - 1, FLOOR, "o", color=colour, markersize=5)
            panel.plot(excess, color=colour, label=label, linewidth=1.4)
        panel.set_xscale("symlog", linthresh=1, linscale=0.35)
        panel.set(yscale="log", xlim=(0, STEPS), ylim=(FLOOR / 3, 10))
        panel.set_xticks([0, 1, 10, 100, 1000], ["0", "1", "10", "100", "1000"])
        panel.set_xlabel("Steps (passes, for stochastic descent)")
        panel.set_title(name, fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.92")
    panels[0].set_ylabel("(objective − minimum) / minimum")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(
        f"Convergence on {SAMPLES} samples of {FEATURES} correlated features, α = 1. "
        "A dot marks the first step within $10^{-10}$ of the minimum."
    )
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="folder for the figure")
    for name, histories in main(parser.parse_args().out).items():
        for solver, excess in histories.items():
            print(f"{name}, {solver}: {max(excess[-1], 0):.0e} after {len(excess) - 1} steps")
