"""The methods sentences of a thresholding."""

import re
from collections.abc import Iterable, Iterator

from glmfmri.report.words import joined, paragraph
from glmfmri.thresholds.record import InferenceRecord

_METHODS = {
    "fdr": "That rate was controlled by the step-up procedure (Benjamini and Hochberg, 1995).",
    "fweTfce": "TFCE is threshold-free cluster enhancement (Smith and Nichols, 2009).",
}
SIZE_TESTS = {
    "beyond": "Effects were tested against that size and not against 0 (McCarthy and Smyth, 2009).",
    "within": "Equivalence was tested by two one-sided tests (Schuirmann, 1987).",
}
_SCHEMES = {
    "rotations of the residuals": "Null maps were made by rotating the whitened residuals at the "
    "contrast's frequencies, alike in every voxel (Langsrud, 2005)."
}


def threshold_methods(inferences: Iterable[InferenceRecord | None]) -> str:
    """Spell out the captions of the thresholds, each once."""
    records = list(filter(None, inferences))
    labels = [
        re.sub(r"^(Family|Uncorrected)", lambda word: word[0].lower(), label)
        .replace("FDR q", "a false discovery rate of q")
        .replace(", F test", " for F tests")
        for label in dict.fromkeys(record.label for record in records)
    ]
    if not labels:
        return ""
    return paragraph([f"Maps were thresholded at {', and at '.join(labels)}.", *_details(records)])


def _details(records: list[InferenceRecord]) -> Iterator[str]:
    """The sentences on correction, permutation, conjunctions and atlases, each said once."""
    yield from dict.fromkeys(SIZE_TESTS.get(record.size_test, "") for record in records)
    yield from dict.fromkeys(_METHODS.get(record.method, "") for record in records)
    yield from dict.fromkeys(_SCHEMES.get(record.scheme or "", "") for record in records)
    if any(record.is_area_weighted for record in records):
        yield "Clusters on the surface were weighted by their vertices' areas."
    for parts in dict.fromkeys(
        record.conjunction_of for record in records if record.conjunction_of
    ):
        yield (
            f"The conjunction of {joined(parts)} was tested by the minimum statistic against the "
            "conjunction null (Nichols et al., 2005)."
        )
    if atlases := dict.fromkeys(
        record.atlas for record in records if record.atlas and record.clusters
    ):
        yield f"Anatomical names are from {joined(atlases)}."
    if any(record.clusters and "peaks" in record.files for record in records):
        yield (
            "Lower bounds on each cluster's active share come from all-resolutions inference "
            "(Rosenblatt et al., 2018)."
        )
