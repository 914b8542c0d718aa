"""A threshold in words, for captions, sidecars and methods texts."""

from typing import NamedTuple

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


def threshold_label(member: Member, family: Family) -> str:
    options = member.options
    if member.permutation is not None:
        test = permutation_words(options.familywise, member, family)
        label = f"Family-wise p ≤ {options.level:g} {test}"
    else:
        rate = f"{_RATES[options.threshold]} ≤ {options.level:g}"
        label = f"{rate}, {_side(member)}{_extent(member, family)}"
    if options.min_cluster_size > 1:
        label += f"; then clusters under {options.min_cluster_size:,} {member.space.noun} removed"
    return label


def permutation_words(test: str, member: Member, family: Family) -> str:
    """A permutation test in words, such as "by TFCE, two-sided, 5,000 sign flips"."""
    result = member.permutation
    assert result is not None
    formed = f" above p = {member.options.cluster_threshold:g}" if test == "cluster" else ""
    count = f"all {result.count:,}" if result.exact else f"{result.count - 1:,}"
    extent = _extent(member, family)
    return f"by {_TESTS[test]}{formed}, {_side(member)}, {count} {result.scheme}{extent}"


def _side(member: Member) -> str:
    if member.options.size:
        return f"effects {member.options.size_words} ({member.contrast.unit})"
    return SIDES[member.sided] if member.contrast.kind == "t" else "F test"


def _extent(member: Member, family: Family) -> str:
    words = ", within a mask" if member.is_masked else ""
    if family.maps > 1 and member.options.threshold != "uncorrected":
        words += f", over {family.maps} maps together"
    if family.parts > 1:
        words += ", split evenly between the hemispheres"
    return words
