"""Lasso on lagged signals recovers a directed graph, until haemodynamic delays differ by region.

python pipelines/lagged_graph.py OUT

Each region's activity drives its targets one second later. Lasso predicts every region from the
recent past of all. Of two regions, the one whose past adds more to the other counts as the source.
BOLD lags activity by seconds, so a source with slow vessels seems to follow its own target. Even
with equal delays, long runs and little noise, blurring can link two regions that share a source.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from glmfmri.design import get_response
from glmfmri.models import elastic_net_path

Edges = set[tuple[int, int]]

PLANTED: Edges = {(0, 1), (0, 2), (3, 4), (5, 4), (6, 7)}
"""Pairs of source and target."""
REGIONS, SECONDS, LAGS = 8, 3000, 3
SLOW_REGIONS, EXTRA_DELAY = (0, 6), 2.5
NOISE_SD = 0.1
"""Measurement noise, as a share of the SD of the BOLD signal."""
LEAST_WEIGHT = 0.05
"""The least summed weight that counts as an edge, between standardised series."""
STYLES = {
    "Right": ("#0072b2", 1.6),
    "Reversed": ("#d55e00", 3.0),
    "False (no such link)": ("0.55", 0.9),
}
"""The colour and width of each kind of arrow."""


@dataclass(frozen=True)
class Recovery:
    correct: Edges
    reversed: Edges
    spurious: Edges

    @classmethod
    def of(cls, found: Edges) -> "Recovery":
        backwards = {(target, source) for source, target in PLANTED}
        return cls(found & PLANTED, found & backwards, found - PLANTED - backwards)


def neural_activity(rng: np.random.Generator) -> np.ndarray:
    """A first-order vector autoregression, (seconds, regions)."""
    coupling = 0.2 * np.eye(REGIONS)
    coupling[tuple(zip(*PLANTED, strict=True))] = 0.8
    activity = rng.standard_normal((SECONDS, REGIONS))
    for second in range(1, SECONDS):
        activity[second] += activity[second - 1] @ coupling
    return activity


def bold(activity: np.ndarray, delays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Activity through the canonical response, `delays` seconds late, at a TR of 1 s."""
    responses = [get_response("spm").curves(np.arange(36.0) - delay)[:, 0] for delay in delays]
    signal = np.column_stack(
        [np.convolve(*pair)[:SECONDS] for pair in zip(activity.T, responses, strict=True)]
    )
    return signal + NOISE_SD * signal.std(axis=0) * rng.standard_normal(signal.shape)


def find_edges(series: np.ndarray) -> Edges:
    series = (series - series.mean(axis=0)) / series.std(axis=0)
    present = series[LAGS:]
    past = np.hstack([series[LAGS - lag : -lag] for lag in range(1, LAGS + 1)])
    n = len(present)
    path = elastic_net_path(past, present, n * np.geomspace(0.1, 1e-3, 12))
    errors = ((present - path.scores(past)) ** 2).mean(axis=1)
    bic = n * np.log(errors) + np.log(n) * np.count_nonzero(path.coef, axis=2)
    best = path.coef[bic.argmin(axis=0), np.arange(REGIONS)]
    weight = np.abs(best).reshape(REGIONS, LAGS, REGIONS).sum(axis=1).T
    edges = np.argwhere((weight > weight.T) & (weight > LEAST_WEIGHT))
    return {(source, target) for source, target in edges.tolist()}


def main(out: Path, seed: int = 0) -> dict[str, Recovery]:
    rng = np.random.default_rng(seed)
    activity = neural_activity(rng)
    unequal = EXTRA_DELAY * np.isin(np.arange(REGIONS), SLOW_REGIONS)
    signals = {
        "Neural activity": activity,
        "BOLD, equal delays": bold(activity, np.zeros(REGIONS), rng),
        "BOLD, unequal delays": bold(activity, unequal, rng),
    }
    result = {name: Recovery.of(find_edges(series)) for name, series in signals.items()}
    out.mkdir(parents=True, exist_ok=True)
    draw(result).savefig(out / "lagged_graph.png")
    return result


def draw(result: dict[str, Recovery]) -> Figure:
    figure = Figure(figsize=(11, 4), dpi=130, layout="constrained")
    panels = figure.subplots(1, 4)
    draw_graph(panels[0], Recovery.of(PLANTED), slow=())
    panels[0].set_title(f"Planted graph\n{len(PLANTED)} edges", fontsize=11)
    for panel, (name, found) in zip(panels[1:], result.items(), strict=True):
        draw_graph(panel, found, SLOW_REGIONS if "unequal" in name else ())
        counts = f"{len(found.correct)} right, {len(found.reversed)} reversed"
        panel.set_title(f"{name}\n{counts}, {len(found.spurious)} false", fontsize=11)
    keys = [
        Line2D([], [], color=c, linewidth=width, label=name) for name, (c, width) in STYLES.items()
    ]
    slow = f"Response {EXTRA_DELAY} s later"
    keys.append(Line2D([], [], ls="", marker="o", ms=10, mfc="#f0e442", mec="black", label=slow))
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(
        f"Directed graphs found by lasso on lagged signals ({SECONDS // 60} minutes, TR 1 s)"
    )
    return figure


def draw_graph(panel: Axes, found: Recovery, slow: tuple[int, ...]) -> None:
    angles = 2 * np.pi * np.arange(REGIONS) / REGIONS
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    colours = ["#f0e442" if region in slow else "white" for region in range(REGIONS)]
    panel.scatter(*places.T, s=380, c=colours, edgecolors="black")
    for region, place in enumerate(places):
        panel.text(*place, "ABCDEFGH"[region], ha="center", va="center_baseline")
    kinds = (found.correct, found.reversed, found.spurious)
    for edges, (colour, width) in zip(kinds, STYLES.values(), strict=True):
        arrow = {"arrowstyle": "-|>", "color": colour, "lw": width, "shrinkA": 11, "shrinkB": 11}
        for source, target in edges:
            panel.annotate("", places[target], places[source], arrowprops=arrow, size=14)
    panel.set(aspect="equal", xlim=(-1.3, 1.3), ylim=(-1.3, 1.3))
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set_color("0.85")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="folder for the figure")
    for name, found in main(parser.parse_args().out).items():
        print(f"{name}: {found}")
