"""The methods sentences of a thresholding."""

import re
from collections.abc import Iterable, Iterator

from glmfmri.errors import counted
from glmfmri.inference.options import InferenceOptions, ThresholdOptions
from glmfmri.report.words import file_name, joined, paragraph, plain_name, seed_sentence
from glmfmri.results.provenance import Input
from glmfmri.thresholds.record import InferenceRecord

_METHODS = {
    "fdr": "The false discovery rate was controlled by the step-up procedure (Benjamini and "
    "Hochberg, 1995).",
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


def threshold_methods(
    inferences: Iterable[InferenceRecord | None], options: ThresholdOptions, mask: Input = None
) -> str:
    """Spell out the captions of the thresholds, each once, and then the rest of their `options`."""
    records = list(filter(None, inferences))
    labels = [
        re.sub(r"^(Family|Uncorrected)", lambda word: word[0].lower(), label)
        .replace("FDR q", "a false discovery rate of q")
        .replace(", F test", " for F tests")
        for label in dict.fromkeys(record.label for record in records)
    ]
    if not labels:
        return ""
    sentences = [f"Maps were thresholded at {', and at '.join(labels)}.", *_details(records)]
    if has_clusters := any(record.clusters is not None for record in records):
        sentences.append(
            f"Clusters were of one sign, with a connectivity of {options.connectivity} in volumes, "
            f"and up to {counted(options.peaks_per_cluster, 'peak')} at least "
            f"{options.peak_distance:g} mm apart were listed for each."
        )
    if mask is not None:
        sentences.append(f"Tests were corrected within the mask {plain_name(file_name(mask))}.")
    if isinstance(options, InferenceOptions) and options.permutations:
        if has_clusters and not any("cluster mass" in label for label in labels):
            level = f"{options.cluster_threshold:g}"
            sentences.append(f"Cluster mass was tested too, for clusters above p = {level}.")
        sentences.append(seed_sentence(options.seed))
    return paragraph(sentences)


def _details(records: list[InferenceRecord]) -> Iterator[str]:
    """The sentences on correction, permutation, conjunctions and atlases, each said once."""
    yield from dict.fromkeys(SIZE_TESTS.get(record.size_test, "") for record in records)
    yield from dict.fromkeys(_METHODS.get(record.method, "") for record in records)
    yield from dict.fromkeys(_SCHEMES.get(record.scheme or "", "") for record in records)
    if any(record.is_area_weighted for record in records):
        yield "Clusters on the surface were weighted by their vertices' areas."
    for parts in filter(None, dict.fromkeys(record.conjunction_of for record in records)):
        yield (
            f"The conjunction of {joined(parts)} was tested by the minimum statistic against the "
            "conjunction null (Nichols et al., 2005)."
        )
    clustered = [record for record in records if record.clusters is not None]
    if atlases := dict.fromkeys(record.atlas for record in clustered if record.atlas):
        yield f"Anatomical names are from {joined(map(plain_name, atlases))}."
    if any("peaks" in record.files for record in records):
        yield (
            "Lower bounds on each cluster's active share come from all-resolutions inference "
            "(Rosenblatt et al., 2018)."
        )
