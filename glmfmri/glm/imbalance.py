"""Ways in which a contrast's conditions differ, that pass for an effect and that no fit removes.

Each is measured on a subject's contrast and saved with its maps. A difference that is too small to
show in one subject can still be consistent, so the group level judges it again over subjects.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from glmfmri.design import Design
from glmfmri.errors import listing
from glmfmri.glm.expressions import Weights
from glmfmri.notices import Notice

Imbalances = Mapping[str, Sequence[float]]
"""For each kind, a size and its standard error."""

TIME_DIFFERENCE, MEAN_TIME, SEED_SPREAD = "response_time", "mean_response_time", "seed_variance"


class _Rule(NamedTuple):
    least_size: float
    least_z: float
    text: str


_RULES = {
    TIME_DIFFERENCE: _Rule(
        0.02,
        2.0,
        "The conditions of {name} differ in response time by {thousandths:.0f} ms{mean}, which is "
        "not modelled. Regions that work for as long as a response takes will differ for that "
        "reason alone, and modulators do not prevent it. Set response_time (--response-time) to "
        "{source}, in place of any modulator by it.",
    ),
    SEED_SPREAD: _Rule(
        0.1,
        2.8,
        "The seed's variance changes between the conditions of {name}: its SD is {size:.0%} "
        "{direction} on the positive side{mean}. Noise in a seed flattens its slopes, and "
        "most where it varies least, so constant coupling will pass for a PPI wherever the "
        "contrast 'seed' shows any. Fit again with a seed that averages many more voxels of the "
        "same region, and trust only the effects that keep their size.",
    ),
}


def measure_imbalances(designs: Sequence[Design], weights: Weights) -> tuple[Imbalances, list[str]]:
    """How a contrast's sides differ in response time or in the seed's spread, and warnings.

    Each difference is a size and its standard error, over these runs. An F test gives its clearest
    row's.
    """
    measured: dict[str, Sequence[float]] = {}
    notices: list[str] = []
    times = [design.response_times for design in designs if design.response_times is not None]
    if not (times or designs[0].seed_spread):
        return measured, notices
    seconds: dict[str, np.ndarray] = {}
    for run in times:
        for name, values in run.by_condition.items():
            seconds[name] = np.r_[seconds.get(name, ()), values]
    terms = {c: term for design in designs for term, basis in design.terms.items() for c in basis}
    for row in weights.named_rows:
        of_conditions: dict[str, float] = {}
        for column, weight in row.items():
            if (term := terms.get(column)) in seconds:
                of_conditions[term] = of_conditions.get(term, 0) + weight
        candidates = dict(_seed_spread(designs, row))
        if times and times[0].term is None:
            candidates |= _response_times(seconds, of_conditions)
        elif times and weights.kind == "t" and times[0].term not in map(terms.get, row):
            notices += _at_no_time(weights.text, seconds, of_conditions, str(times[0].term))
        for kind, (size, error) in candidates.items():
            best_size, best_error = measured.get(kind, (0, 1))
            if abs(size) * best_error >= abs(best_size) * error:
                measured[kind] = (size, error)
    source = repr(times[0].source) if times else ""
    return measured, [*notices, *_warnings(repr(weights.text), [measured], source)]


def _response_times(
    seconds: Mapping[str, np.ndarray], weights: Mapping[str, float]
) -> dict[str, tuple[float, float]]:
    """The weighted mean of the positive side less that of the negative, or the one side's mean."""
    signed = {name: weight for name, weight in weights.items() if abs(weight) > 1e-12}
    if not signed:
        return {}
    times, values = [seconds[name] for name in signed], np.array(list(signed.values()))
    is_positive = values > 0
    shares = values / np.where(is_positive, values[is_positive].sum(), -values[~is_positive].sum())
    counts = np.array([len(of_one) for of_one in times])
    variance = sum(len(t) * t.var() for t in times) / max(counts.sum() - len(counts), 1)
    size = float(shares @ [of_one.mean() for of_one in times])
    error = float(np.sqrt(variance * np.sum(shares**2 / counts)))
    if is_positive.all() or not is_positive.any():
        return {MEAN_TIME: (abs(size), error)}
    return {TIME_DIFFERENCE: (size, error)}


def _at_no_time(
    text: str, seconds: Mapping[str, np.ndarray], weights: Mapping[str, float], term: str
) -> Iterator[Notice]:
    """Once time on task is modelled, a condition's effect is that of a response time of 0."""
    if abs(sum(weights.values())) > 1e-9:
        mean = sum(weight * seconds[name].mean() for name, weight in weights.items())
        yield Notice(
            "time_on_task_removed",
            f"{text!r} compares events that have responses with a baseline or with events that "
            f"have none, and so lacks all that {term!r} explains. For their whole response, add "
            f"'{'+' if mean > 0 else '-'} {abs(mean):.2f}*{term}' to the contrast.",
            "warning",
        )


def _seed_spread(
    designs: Sequence[Design], row: Mapping[str, float]
) -> Iterator[tuple[str, tuple[float, float]]]:
    """The contrast of the seed's SD, as a share of its mean, averaged over runs by precision."""
    weights, runs = np.array([*row.values()]), []
    size = max(weights.clip(min=0).sum(), -weights.clip(max=0).sum())
    for design in designs:
        if design.seed_spread and row.keys() <= design.seed_spread[0].keys():
            changes, covariance = design.seed_spread
            named = np.array([row.get(name, 0) for name in changes]) / size
            runs.append((named @ [*changes.values()], named @ covariance @ named))
    if runs:
        sizes, variances = np.transpose(runs)
        precision = 1 / variances.clip(1e-12)
        yield SEED_SPREAD, (float(np.average(sizes, weights=precision)), precision.sum() ** -0.5)


def group_warnings(maps: Sequence[tuple[str | None, str | None, Imbalances]]) -> list[Notice]:
    """The warnings over subjects, given each map's subject, first-level name and imbalances."""
    by_name: dict[str, list[Imbalances]] = {}
    mean_times: dict[str, dict[str, Sequence[float]]] = {}
    for subject, name, imbalances in maps:
        by_name.setdefault(listing([name]), []).append(imbalances)
        if subject and name and MEAN_TIME in imbalances:
            mean_times.setdefault(name, {})[subject] = imbalances[MEAN_TIME]
    if len(mean_times) > 1:
        # Maps of single conditions are compared at this level. The extremes speak for all.
        order = sorted(mean_times, key=lambda name: np.mean([*mean_times[name].values()], 0)[0])
        fast, slow = mean_times[order[0]], mean_times[order[-1]]
        by_name[f"the maps {order[-1]!r} and {order[0]!r}"] = [
            {TIME_DIFFERENCE: (slow[who][0] - fast[who][0], np.hypot(slow[who][1], fast[who][1]))}
            for who in slow
            if who in fast
        ]
    source = "the events' column of response times at the first level"
    return [notice for item in by_name.items() for notice in _warnings(*item, source)]


def _warnings(name: str, maps: Sequence[Imbalances], source: str) -> Iterator[Notice]:
    """One for each kind whose mean over these maps is both large and beyond chance."""
    for kind, rule in _RULES.items():
        if not (measured := [of_map[kind] for of_map in maps if kind in of_map]):
            continue
        sizes, errors = np.transpose(measured)
        variance = max(np.mean(errors**2), sizes.var(ddof=1) if len(sizes) > 1 else 0)
        size = abs(sizes.mean())
        if size >= max(rule.least_size, rule.least_z * np.sqrt(variance / len(sizes))):
            text = rule.text.format(
                name=name,
                size=size,
                thousandths=1000 * size,
                direction="higher" if sizes.mean() > 0 else "lower",
                mean=f", on average over {len(sizes)} maps" if len(sizes) > 1 else "",
                source=source,
            )
            yield Notice(f"{kind}_differs", text, "warning")
