"""The sentences of a methods text on events, confounds, drift and noise, for any model of runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from glmfmri.design.definitions import Definition, as_definitions
from glmfmri.design.strategies import Strategy
from glmfmri.errors import counted
from glmfmri.glm.response import DEPARTURES, SubjectResponse
from glmfmri.glm.response.subject import LONGEST_LATENCY
from glmfmri.report.words import joined, span
from glmfmri.runs.model import Model
from glmfmri.runs.record import RunsRecord

Designs = Sequence[Mapping[str, Any]]
"""Each run's design.json."""

RESPONSES = {
    "auto": "a response learnt from the data",
    "spm": "SPM's canonical double-gamma response (Friston et al., 1998)",
    "glover": "Glover's double-gamma response (Glover, 1999)",
    "fsl": "FSL's double-gamma response",
    "afni-gam": "AFNI's GAM response",
    "afni-block": "AFNI's BLOCK response",
}
_EXTRAS = {"derivative": "temporal derivative", "dispersion": "dispersion derivative"}
NOISE = {
    "auto": "Each run was fitted by generalised least squares, with a smooth noise spectrum "
    "estimated for each series; the variances and degrees of freedom allow for the uncertainty of "
    "that spectrum.",
    "ar1": "Each run was fitted by generalised least squares, with a first-order autoregressive "
    "noise model for each series.",
    "ols": "Each run was fitted by ordinary least squares, with no model of serial correlation.",
}


def describe_response(model: Model) -> str:
    base, *extras = (part.strip() for part in str(model.hrf).casefold().split("+"))
    response = RESPONSES.get(base, f"the response model {base}")
    return f"{response} and its {joined(_EXTRAS.get(e, e) for e in extras)}" if extras else response


def event_methods(model: Model, learnt: Sequence[SubjectResponse] = ()) -> Iterator[str]:
    """`learnt` has each subject's curve, if the response was learnt."""
    if learnt:
        yield from response_methods(learnt)
    else:
        yield f"Events were modelled with {describe_response(model)}."
    if model.select_events:
        yield f"Each run's events were the rows where {model.select_events}."
    if model.missing_values:
        yield f"The codes {joined(model.missing_values)} were read as missing values."
    if model.define:
        described = "; ".join(map(_definition, as_definitions(model.define)))
        yield f"Conditions were defined as follows: {described}."
    if model.missing_duration is not None:
        yield f"Events with no duration were given {model.missing_duration:g} s."
    if shift := model.onset_shift:
        yield f"Onsets were moved {abs(shift):g} s {'later' if shift > 0 else 'earlier'}."
    if model.duration is not None:
        yield f"Every event was given a duration of {model.duration:g} s."
    if model.duration_column:
        yield f"Durations were those of the column {model.duration_column}."
    if model.amplitude_column:
        yield f"Events were scaled by {model.amplitude_column}."
    if model.modulators:
        done = "orthogonalised" if model.orthogonalize else "not orthogonalised"
        names = joined(model.modulators)
        yield f"Parametric modulators ({names}) were centred in each condition and run, and {done}."
    if model.response_time:
        yield (
            "Time on task was modelled by one regressor over all conditions, whose events lasted "
            f"as long as each response ({model.response_time}; Mumford et al., 2024)."
        )
    if model.conditions:
        yield "Events of other conditions were left in the baseline."


def _definition(condition: Definition) -> str:
    """A condition that is defined by a query, in words for the methods text."""
    parts = [f"events where {condition.where}" if condition.where else "all events"]
    if condition.among:
        parts.append(f"among those where {condition.among}")
    if condition.cross:
        parts.append(f"split by {joined(condition.cross)}")
    if condition.onset:
        parts.append(f"starting at {condition.onset}")
    if (duration := condition.duration) is not None:
        length = duration if isinstance(duration, str) else f"{duration:g} s"
        parts.append(f"lasting {length}")
    if condition.modulators:
        parts.append(f"modulated by {joined(condition.modulators)}")
    return f"{condition.name} ({', '.join(parts)})"


def nuisance_methods(
    record: RunsRecord,
    designs: Designs,
    columns: Sequence[Sequence[str]],
    has_own_drift: bool = False,
) -> Iterator[str]:
    """The sentences on confounds, drift and censoring. `columns` are each design's names."""
    if names := dict.fromkeys(name for design in designs for name in design["Confounds"]):
        sizes = span(len(design["Confounds"]) for design in designs)
        yield f"Confound regressors, {sizes} per run, were {joined(names, 40)}."
    else:
        yield "No confound regressors were included."
    yield _drift(None if has_own_drift else record.model, designs, columns)
    yield from _volumes_left_out(designs, record)


def _drift(model: Model | None, designs: Designs, columns: Sequence[Sequence[str]]) -> str:
    """A sentence on the drift terms, for the methods text.

    They are counted in the designs, since the confounds' cosines may have replaced those asked for.
    There is no `model` where a ready-made design may have brought its own.
    """
    terms = [
        len(names) - 1 - len(design["Confounds"]) - sum(map(len, design["Terms"].values()))
        for design, names in zip(designs, columns, strict=True)
    ]
    if not any(terms):
        names = (name for design in designs for name in design["Confounds"])
        has_cosines = any(re.match("cosine", name, re.IGNORECASE) for name in names)
        return "Those cosines modelled drift." if has_cosines else "No drift terms were added."
    if model is None or not (model.drift == "polynomial" or model.high_pass):
        return f"Drift terms, {span(terms)} per run, were included."
    if model.drift == "polynomial":
        return f"Drift was modelled by polynomials of degree {span(terms)}."
    return (
        f"Drift was modelled by a discrete cosine basis ({span(terms)} per run; high-pass cutoff "
        f"{model.high_pass:g} s)."
    )


def _volumes_left_out(designs: Designs, record: RunsRecord) -> Iterator[str]:
    """Sentences on how many volumes censoring and the noise model removed, and why."""
    total, censored, outlying = (
        sum(len(design[key]) for design in designs)
        for key in ("FrameTimes", "CensoredVolumes", "OutlyingVolumes")
    )
    if censored:
        given = record.study.settings["confounds"] if record.study else record.runs[0].strategy
        reasons = "; ".join(_criteria(Strategy.model_construct(**given))) if given else ""
        why = f" (criteria: {reasons})" if reasons else ""
        yield f"Censoring{why} removed {censored:,} of {total:,} volumes."
    if outlying:
        yield f"The noise model left out {counted(outlying, 'outlying volume')}."


def _criteria(rules: Strategy) -> Iterator[str]:
    if rules.censor_non_steady:
        yield "non-steady state"
    if rules.censor_fd:
        yield f"framewise displacement over {rules.censor_fd:g} mm"
    if rules.censor_dvars:
        yield f"standardised DVARS over {rules.censor_dvars:g}"
    if rules.censor_before or rules.censor_after:
        before = counted(rules.censor_before, "volume")
        yield f"{before} before and {rules.censor_after} after each such spike"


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
            f"The subject's curve could be learnt in {sum(curve.learnt for curve in subjects)} of "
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
