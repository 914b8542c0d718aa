"""How many events of each condition a design has, and how many a contrast rests on."""

from collections import Counter
from collections.abc import Iterable, Sequence

from glmfmri.design import Design
from glmfmri.glm.checks.design import fitted_events
from glmfmri.glm.checks.scan import has_onsets


def event_counts(design: Design) -> Counter[str]:
    """By condition, the events whose response has an uncensored volume around its peak."""
    if not has_onsets(design):
        return Counter()
    counts = Counter(dict.fromkeys(design.events["trial_type"], 0))
    counts.update(fitted_events(design, design.kept))
    return counts


def fewest_events(columns: Iterable[str], counts: Sequence[dict[str, int]]) -> int | None:
    """Over runs with these `counts`, the events of the rarest condition among design `columns`."""
    totals = Counter[str]()
    for of_run in counts:
        totals.update(of_run)  # unlike addition, this keeps the conditions that count 0
    # A column is named by its condition, and then perhaps by a modulator or a basis function.
    events = []
    for column in columns:
        owners = [name for name in totals if f"{column}:".startswith((f"{name}:", f"{name}_"))]
        if owners:
            events.append(totals[max(owners, key=len)])
    return min(events, default=None)
