"""What is saved of a learnt response, and its sentences in the methods text."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from glmfmri.design import get_response
from glmfmri.glm.response import DEPARTURES, SubjectResponse
from glmfmri.glm.response.learnt import LearntResponse
from glmfmri.glm.response.subject import LONGEST_LATENCY
from glmfmri.io.space import Space
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import Map, write_maps

LATENCY_MAP = "stat-latency_statmap"
RESPONSIVE_LATENCY_MAP = "desc-responsive_stat-latency_statmap"
CURVES = "desc-learnt_response.tsv"

_LAGS = np.arange(-100, 301) / 10  # seconds from a brief event


def write_response(out: Transaction, space: Space, prefix: str, found: LearntResponse) -> None:
    """Write the latency maps and the table of curves. `prefix` starts each file's name."""
    meaning = "Seconds by which the learnt response peaks later than the canonical one"
    shown = np.where(found.responsive, found.latency, np.nan)
    about = {"Units": "s", "SubjectResponse": asdict(found.subject)}
    maps = [
        Map(
            prefix + LATENCY_MAP,
            lambda: space.to_image(found.latency),
            {"Description": f"{meaning}; the subject's where the data say little"} | about,
        ),
        Map(
            prefix + RESPONSIVE_LATENCY_MAP,
            lambda: space.to_image(shown),
            {"Description": f"{meaning}, only where the task clearly fits"} | about,
        ),
    ]
    write_maps(out, space, maps)
    out.write_table(prefix + CURVES, curves_table(found.subject, found.latency[found.responsive]))


def curves_table(subject: SubjectResponse, latencies: np.ndarray) -> pd.DataFrame:
    """Responses to a brief event: `canonical`, the `subject`'s, and `early` and `late` voxels'.

    Those two are at the 10th and 90th percentiles of `latencies`, if there are any.
    """
    responses = {"canonical": get_response("spm"), "subject": subject.response()}
    if len(latencies):
        early, late = np.percentile(latencies, [10, 90]) - subject.latency
        responses |= {"early": subject.response(early), "late": subject.response(late)}
    curves = {name: response.kernels[""].value(_LAGS) for name, response in responses.items()}
    return pd.DataFrame({"time": _LAGS} | curves).round(6)


def response_methods(subjects: Sequence[SubjectResponse]) -> Iterator[str]:
    """The methods text's sentences on the learnt response of one fit or several."""
    yield (
        "Events were modelled with a response learnt from the data and shared by all conditions "
        f"and runs: SPM's double-gamma curve, with a latency (within ±{LONGEST_LATENCY:g} s), "
        "width and undershoot for the subject, and a further latency for each series (within "
        f"±{DEPARTURES[-1]:g} s), shrunk towards the subject's."
    )
    if len(subjects) == 1:
        yield describe_curve(subjects[0])
    else:
        latencies = [subject.latency for subject in subjects]
        yield (
            f"The subject's curve could be learnt in {sum(each.learnt for each in subjects)} of "
            f"{len(subjects)} fits, and otherwise stayed canonical. Latencies ran from "
            f"{min(latencies):+.1f} to {max(latencies):+.1f} s."
        )
    yield (
        "Effects are amplitudes at each series' latency, and p-values allow for the choice of that "
        "latency (Rice's formula for a penalised likelihood ratio)."
    )


def describe_curve(subject: SubjectResponse) -> str:
    if not subject.learnt:
        return "No response was clear enough to learn the subject's curve, so it stayed canonical."
    undershoot = "no undershoot"
    if subject.undershoot:
        undershoot = f"an undershoot of {subject.undershoot:.0%} of the peak's area"
    return (
        f"The subject's curve peaked {subject.lag_in_words} the canonical one and was "
        f"{subject.width:.2f} times as wide, with {undershoot}."
    )
