"""What a fit saves of its regions."""

from collections.abc import Iterator

from glmfmri.io.regions import Regions
from glmfmri.notices import Notice
from glmfmri.report.words import plain_name
from glmfmri.results.provenance import Record

VALUES = "regions.tsv"
COURSES = "desc-timeCourses_regions.tsv"


class MeasuredRegions(Record):
    definition: str
    """The methods sentences that say what the regions are."""
    checksums: dict[str, str]
    """Of the regions' files, by their paths."""


def smoothed_notice(what: str, width: float, remedy: str) -> Notice:
    """The warning that `what` was averaged in regions after smoothing by `width` mm."""
    text = f"The {what} were smoothed by {width:g} mm, so each region's value has neighbouring "
    text += f"signal mixed in. For unsmoothed values, {remedy}."
    return Notice("smoothed_regions", text, "warning")


def definition_of(regions: Regions) -> str:
    return " ".join(_sentences(regions))


def _sentences(regions: Regions) -> Iterator[str]:
    if regions.fixed:
        title = plain_name(regions.model_copy(update={"only": ()}).title)
        yield f"Effects were averaged over the voxels with data in regions defined by {title}."
    if regions.patterns:
        yield f"Each subject had their own file for {plain_name(', '.join(regions.patterns))}."
    for name, region in regions.functional.items():
        amount = f"{100 * region.best:g}% of" if region.best < 1 else f"{region.best:g}"
        parcel, rank = getattr(region.parcel, "name", region.parcel), f"z for “{region.contrast}”"
        yield f"The region {name} was the {amount} voxels in {parcel} with the highest {rank}."
    if regions.functional:
        yield "Each run was measured in voxels chosen on the other runs, and runs were averaged."
