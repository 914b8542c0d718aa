"""Time the model library beside scikit-learn at the same objective, and print a Markdown table.

    python benchmarks/models.py [--repeats N] [--only WORD]

scikit-learn's lbfgs and lasso have a tolerance of 1e-6, with enough iterations to reach it. Its
default (1e-4) stops well above the minimum, as a further row shows for wide softmax. The last
column is our objective less scikit-learn's, as a share of it: negative means that ours is lower.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_softmax
from sklearn import linear_model as peer

from glmfmri import models
from glmfmri.models.gram import fit_gram
from glmfmri.models.losses import classification_loss

Job = tuple[str, Callable, Callable, Callable]
"""A name, our fit, the peer's fit, and the objective of either's result."""


def patterns(n: int, p: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Standardised smooth noise with 20 widespread components, and classes in 2% of the voxels."""
    rng = np.random.default_rng(0)
    labels = np.arange(n) % n_classes
    x = gaussian_filter1d(rng.standard_normal((n, p)), 1.0, axis=1)
    x += 0.05 * rng.standard_normal((n, 20)) @ rng.standard_normal((20, p))
    informative = max(p // 50, 10)
    x[:, :informative] += 0.15 * rng.standard_normal((n_classes, informative))[labels]
    return (x - x.mean(axis=0)) / x.std(axis=0), labels


def log_loss(scores: np.ndarray, labels: np.ndarray) -> float:
    if scores.shape[1] == 1:
        scores = scores * [0, 1]
    return -log_softmax(scores, axis=1)[np.arange(len(labels)), labels].sum()


def l2_objective(x: np.ndarray, labels: np.ndarray, coef: np.ndarray, bias: np.ndarray) -> float:
    return log_loss(x @ coef.T + bias, labels) + (coef**2).sum() / 2


def softmax(n: int, p: int, tol: float) -> Job:
    x, labels = patterns(n, p, 8)
    return (
        f"L2 softmax, {n} × {p:,}, 8 classes, α = 1 (lbfgs, tol {tol:.0e})",
        lambda: models.SoftmaxRegression(1.0).fit(x, labels),
        lambda: peer.LogisticRegression(C=1.0, tol=tol, max_iter=10_000).fit(x, labels),
        lambda fit: l2_objective(x, labels, fit.coef_, fit.intercept_),
    )


def lasso(n: int, p: int, share: float, targets: int = 1) -> Job:
    x, _ = patterns(n, p, 2)
    rng = np.random.default_rng(1)
    signal = x[:, rng.choice(p, 30, replace=False)].sum(axis=1)
    y = (signal + 2 * rng.standard_normal((targets, n))).T.squeeze()
    many = f", {targets} targets" if targets > 1 else ""
    alpha = share * np.abs(x.T @ y).max()
    return (
        f"Lasso, {n:,} × {p:,}{many}, α = {share} α_max (coordinate descent)",
        lambda: models.Lasso(alpha).fit(x, y),
        lambda: peer.Lasso(alpha / n, tol=1e-6, max_iter=100_000).fit(x, y),
        lambda fit: ((y - fit.predict(x)) ** 2).sum() / 2 + alpha * np.abs(fit.coef_).sum(),
    )


def sparse_logistic(n: int, p: int, share: float) -> Job:
    x, labels = patterns(n, p, 2)
    alpha = share * np.abs(x.T @ labels).max()
    # liblinear is the faster of the peer's L1 solvers. The scaling frees its intercept.
    theirs = peer.LogisticRegression(
        C=1 / alpha, l1_ratio=1, solver="liblinear", intercept_scaling=100, random_state=0
    ).set_params(tol=1e-6 if n * p < 10_000 else 1e-4)
    return (
        f"L1 logistic, {n:,} × {p:,}, α = {share} α_max (liblinear)",
        lambda: models.LogisticRegression(alpha, l1_ratio=1).fit(x, labels),
        lambda: theirs.fit(x, labels),
        lambda fit: (
            log_loss(x @ fit.coef_.T + fit.intercept_, labels) + alpha * np.abs(fit.coef_).sum()
        ),
    )


def permutations(n: int, p: int, n_classes: int, count: int) -> Job:
    x, labels = patterns(n, p, n_classes)
    shuffled = np.random.default_rng(1).permuted(np.tile(labels, (count, 1)), axis=1)

    def ours() -> list:
        fit = fit_gram(x @ x.T, classification_loss(shuffled), 1.0)
        return list(zip(fit.coef(x), fit.intercept, strict=True))

    def theirs() -> list:
        fits = [peer.LogisticRegression(max_iter=10_000).fit(x, row) for row in shuffled]
        return [(fit.coef_, fit.intercept_) for fit in fits]

    return (
        f"{count} permuted L2 fits by `fit_gram`, {n} × {p:,}, {n_classes} classes (lbfgs)",
        ours,
        theirs,
        lambda fits: sum(l2_objective(x, y, *fit) for y, fit in zip(shuffled, fits, strict=True)),
    )


def tall_squares(n: int, p: int, alpha: float) -> Job:
    x, shape = patterns(n, p, 2)[0], f"{n:,} × {p}"
    y = x[:, :30].sum(axis=1) + 2 * np.random.default_rng(1).standard_normal(n)

    def fit(library: Any) -> Any:
        return (library.Ridge(alpha) if alpha else library.LinearRegression()).fit(x, y)

    return (
        f"Ridge, {shape} (Cholesky)" if alpha else f"OLS, {shape} (SVD)",
        partial(fit, models),
        partial(fit, peer),
        lambda fit: ((y - fit.predict(x)) ** 2).sum() + alpha * (fit.coef_**2).sum(),
    )


def tall_classes(n: int, p: int, n_classes: int, is_white: bool) -> Job:
    """Smooth features are ill conditioned. White ones are the peer's best case."""
    (x, labels), rng = patterns(n, p, n_classes), np.random.default_rng(0)
    if is_white:
        x = rng.standard_normal((n, p))
        scores = x @ rng.normal(0, 2 / p**0.5, (p, n_classes))
        labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    model = models.LogisticRegression if n_classes == 2 else models.SoftmaxRegression
    name = "L2 logistic" if n_classes == 2 else f"L2 softmax, {n_classes} classes"
    return (
        f"{name}, {n:,} × {p} {'white' if is_white else 'smooth'} (lbfgs, tol 1e-06)",
        partial(model().fit, x, labels),
        partial(peer.LogisticRegression(tol=1e-6, max_iter=10_000).fit, x, labels),
        lambda fit: l2_objective(x, labels, fit.coef_, fit.intercept_),
    )


TALL = ((60_000, 80), (3_000, 700))
CLASSES_AND_WHITENESS = ((2, False), (2, True), (5, False), (5, True))
JOBS = [
    *(partial(tall_squares, *shape, alpha) for shape in TALL for alpha in (1.0, 0.0)),
    *(partial(tall_classes, *shape, *kind) for shape in TALL for kind in CLASSES_AND_WHITENESS),
    partial(softmax, 480, 40_000, 1e-4),
    partial(softmax, 480, 40_000, 1e-6),
    partial(lasso, 480, 40_000, 0.1),
    partial(lasso, 480, 5_000, 0.1),
    partial(lasso, 480, 5_000, 0.01),
    partial(lasso, 2_000, 200, 0.01),
    partial(lasso, 300, 50, 0.1),
    *(partial(lasso, n, 90, share) for n in (100, 40) for share in (0.1, 0.01)),
    partial(lasso, 300, 50, 0.1, 500),
    partial(sparse_logistic, 480, 40_000, 0.1),
    partial(sparse_logistic, 480, 5_000, 0.1),
    partial(sparse_logistic, 480, 5_000, 0.01),
    partial(sparse_logistic, 2_000, 200, 0.01),
    partial(sparse_logistic, 100, 90, 0.1),
    partial(permutations, 88, 500, 2, 200),
    partial(permutations, 88, 500, 8, 200),
]


def timed(fit: Callable) -> tuple[float, object]:
    start = time.perf_counter()
    result = fit()
    return time.perf_counter() - start, result


def rows(repeats: int, only: str) -> Iterator[str]:
    yield "| Job (scikit-learn's solver) | glmfmri | scikit-learn | Speed-up | Objective |"
    yield "|---|---|---|---|---|"
    for name in models.__all__:  # they load on first use, and the peer is loaded already
        getattr(models, name)
    for job in JOBS:
        if only not in job.func.__name__:
            continue
        name, ours, theirs, objective = job()
        runs = [(timed(ours), timed(theirs)) for _ in range(repeats)]
        our_time, their_time = (median(run[side][0] for run in runs) for side in (0, 1))
        change = objective(runs[0][0][1]) / objective(runs[0][1][1]) - 1
        yield (
            f"| {name} | {our_time:.2g} s | {their_time:.2g} s | {their_time / our_time:.1f}× "
            f"| {change:+.0e} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="tall, softmax, lasso, logistic or permutations")
    arguments = parser.parse_args()
    for row in rows(arguments.repeats, arguments.only):
        print(row, flush=True)
