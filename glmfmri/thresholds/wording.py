"""A threshold in words, for captions, sidecars and methods texts."""

from glmfmri.thresholds.member import Member

SIDES = {"two": "two-sided", "positive": "positive effects", "negative": "negative effects"}
_RATES = {"fdr": "FDR q", "bonferroni": "Bonferroni p", "uncorrected": "Uncorrected p"}
_TESTS = {"voxel": "maximum statistic", "cluster": "cluster mass", "tfce": "TFCE"}


def threshold_label(member: Member) -> str:
    """The whole threshold, as in "FDR q ≤ 0.05, two-sided"."""
    options = member.options
    label = f"{_RATES[options.threshold]} ≤ {options.level:g}, {_side(member)}{_extent(member)}"
    if member.permutation is not None:
        label = f"Family-wise p ≤ {options.level:g} {permutation_words(options.familywise, member)}"
    if options.min_cluster_size > 1:
        label += f"; then clusters under {options.min_cluster_size:,} {member.space.noun} removed"
    return label


def permutation_words(test: str, member: Member) -> str:
    """A permutation test in words, such as "by TFCE, two-sided, 5,000 sign flips"."""
    result = member.permutation
    assert result is not None
    formed = f" above p = {member.options.cluster_threshold:g}" if test == "cluster" else ""
    count = f"all {result.count:,}" if result.exact else f"{result.count - 1:,}"
    return f"by {_TESTS[test]}{formed}, {_side(member)}, {count} {result.scheme}{_extent(member)}"


def _side(member: Member) -> str:
    if member.options.size:
        return f"effects {member.options.size_words} ({member.contrast.unit})"
    return SIDES[member.sided] if member.contrast.kind == "t" else "F test"


def _extent(member: Member) -> str:
    words = ", within a mask" if member.is_masked else ""
    if member.maps > 1 and member.options.threshold != "uncorrected":
        words += f", over {member.maps} maps together"
    if member.parts > 1:
        words += ", split evenly between the hemispheres"
    return words
