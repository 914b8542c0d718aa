"""A threshold in words, for captions, sidecars and methods texts."""

from typing import NamedTuple

from glmfmri.inference.options import InferenceOptions
from glmfmri.thresholds.member import Member

SIDES = {"two": "two-sided", "positive": "positive effects", "negative": "negative effects"}
_RATES = {"fdr": "FDR q", "bonferroni": "Bonferroni p", "uncorrected": "Uncorrected p"}
_TESTS = {"voxel": "maximum statistic", "cluster": "cluster mass", "tfce": "TFCE"}


class Family(NamedTuple):
    """What an error rate covers."""

    maps: int
    """How many maps were corrected together."""
    parts: int
    """2 if as many maps of the other hemisphere have half of the rate, and else 1."""


def threshold_label(member: Member, options: InferenceOptions, family: Family) -> str:
    if member.permutation is not None:
        test = permutation_words(options.familywise, member, options, family)
        label = f"Family-wise p ≤ {options.level:g} {test}"
    else:
        rate = f"{_RATES[options.threshold]} ≤ {options.level:g}"
        label = f"{rate}, {_side(member, options)}{_extent(member, options, family)}"
    if options.min_cluster_size > 1:
        label += f"; then clusters under {options.min_cluster_size:,} {member.space.noun} removed"
    return label


def permutation_words(test: str, member: Member, options: InferenceOptions, family: Family) -> str:
    """A permutation test in words, such as "by TFCE, two-sided, 5,000 sign flips"."""
    result = member.permutation
    assert result is not None
    formed = f" above p = {options.cluster_threshold:g}" if test == "cluster" else ""
    count = f"all {result.count:,}" if result.exact else f"{result.count - 1:,}"
    extent = _extent(member, options, family)
    return f"by {_TESTS[test]}{formed}, {_side(member, options)}, {count} {result.scheme}{extent}"


def _side(member: Member, options: InferenceOptions) -> str:
    if options.size:
        return f"effects {options.size_words} ({member.contrast.unit})"
    return SIDES[member.sided] if member.contrast.kind == "t" else "F test"


def _extent(member: Member, options: InferenceOptions, family: Family) -> str:
    words = ", within a mask" if member.is_masked else ""
    if family.maps > 1 and options.threshold != "uncorrected":
        words += f", over {family.maps} maps together"
    if family.parts > 1:
        words += ", split evenly between the hemispheres"
    return words
