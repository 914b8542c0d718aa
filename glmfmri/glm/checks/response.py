"""Whether a fixed response suits the data, and what a learnt one means for the timing check."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from glmfmri.design import Response
from glmfmri.glm.checks.findings import Checks, Finding
from glmfmri.glm.checks.scan import LEAST_SHIFT, SHIFTS, Scan
from glmfmri.glm.response.subject import LONGEST_LATENCY, SubjectResponse
from glmfmri.notices import Notice

_LEAST_GAIN = 6.6  # in χ²; choosing a latency gains this much by chance in 1 voxel of 100
_LEAST_RATIO = 1.25  # in R²; about what an error of 1 s costs brief events
_LEAST_SHARE = 1 / 3


def check_fixed_response(
    checks: Checks, scans: Sequence[Scan | None], response: Response
) -> Checks:
    """Add advice if many responsive voxels fit clearly better at a latency of their own."""
    scores = [scan.shifted for scan in scans if scan is not None]
    # A basis has latencies of its own, and a wrong TR is the thing to mend first.
    if not scores or len(response.kernels) > 1 or _warns_of(checks, "tr"):
        return checks
    together = reduce(add, scores)
    responsive = together.of_voxels(together.responsive())
    evidence, r_squared = responsive.evidence, responsive.r_squared
    within_reach, given = np.abs(SHIFTS) <= LONGEST_LATENCY, np.flatnonzero(SHIFTS == 0)[0]
    best = r_squared[within_reach].max(axis=0)
    gains = evidence[within_reach].max(axis=0) - evidence[given]
    is_worse = (gains > _LEAST_GAIN) & (best > _LEAST_RATIO * r_squared[given])
    if not is_worse.any() or is_worse.mean() < _LEAST_SHARE:
        return checks
    numbers = {
        "share": float(is_worse.mean()),
        "r_squared": float(r_squared[given, is_worse].mean()),
        "best_r_squared": float(best[is_worse].mean()),
    }
    name = "The canonical response" if response.name == "spm" else f"The response {response.name}"
    text = (
        f"{name} fits clearly worse than an earlier or later one in {numbers['share']:.0%} of the "
        f"most responsive voxels: there the task explains {numbers['r_squared']:.0%} of the "
        f"variance, against {numbers['best_r_squared']:.0%}. Effects are underestimated and "
        'activation may be missed. If the onsets are right, hrf="auto" (--hrf auto) learns the '
        "response, with p-values that allow for the search."
    )
    return checks.plus([Finding("response", "advice", text, numbers)])


def check_learnt_response(checks: Checks, subject: SubjectResponse) -> Checks:
    """Say what was learnt. A latency too large to be haemodynamic draws the timing warning."""
    if not subject.learnt:
        text = (
            "No voxel responds clearly enough to learn the subject's response from, so voxels' "
            "latencies were sought around the canonical one."
        )
        return checks.plus([Finding("response", "skipped", text)])
    numbers = {"latency": subject.latency, "voxels": subject.voxels}
    text = f"The learnt response peaks {subject.lag_in_words} the canonical one."
    checks = checks.plus([Finding("response", "ok", text, numbers)])
    if abs(subject.latency) <= LEAST_SHIFT:
        return checks
    if _warns_of(checks, "timing"):
        # All runs share one response, so only the warning about them all speaks of it.
        used = f" The maps use the learnt response, whose latency is {subject.latency:+.1f} s."
        findings = list(checks.findings)
        for k, finding in enumerate(findings):
            if (finding.check, finding.level, finding.runs) == ("timing", "warning", ()):
                findings[k] = replace(finding, message=finding.message + used)
        return replace(checks, findings=tuple(findings))
    text += (
        " The maps use it, but so large a latency more often comes from wrong onsets or removed "
        "volumes than from the subject. If your records confirm that, correct the onsets."
    )
    others = Checks(tuple(f for f in checks.findings if f.check != "timing"), checks.timing)
    return others.plus([Finding("timing", "warning", text, {"best_shift": subject.latency})])


def undone_shift(subject: SubjectResponse | None, onset_shift: float) -> list[Notice]:
    """The notice of a learnt latency that takes back half of `onset_shift`, or a second of it."""
    if subject is None or subject.latency * onset_shift >= 0:
        return []
    if abs(subject.latency) < min(abs(onset_shift) / 2, 1.0):
        return []
    text = (
        f"The learnt response undoes the onset_shift of {onset_shift:+g} s: its latency is "
        f"{subject.latency:+.1f} s from the shifted onsets, and so "
        f"{subject.latency + onset_shift:+.1f} s from those in the events. To keep the shift, set "
        "hrf to a fixed response such as 'spm'."
    )
    return [Notice("shift_undone", text)]


def _warns_of(checks: Checks, name: str) -> bool:
    return any(finding.check == name and finding.level == "warning" for finding in checks.findings)
