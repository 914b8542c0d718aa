"""The methods sentence of a thresholding."""

import re
from collections.abc import Iterable

from glmfmri.analyses.threshold.record import InferenceRecord


def threshold_methods(inferences: Iterable[InferenceRecord | None]) -> str:
    """Spell out the captions of the thresholds, each once."""
    found = [
        re.sub(r"^(Family|Uncorrected)", lambda word: word[0].lower(), label)
        .replace("FDR q", "a false discovery rate (Benjamini–Hochberg) of q")
        .replace(", F test", " for F tests")
        for label in dict.fromkeys(each.label for each in inferences if each)
    ]
    return f"Maps were thresholded at {', and at '.join(found)}." if found else ""
