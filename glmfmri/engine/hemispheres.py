"""Show the maps of both hemispheres in one figure, although each has a job or model of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from glmfmri.report.blocks import NONE_SURVIVES
from glmfmri.report.brains import Scene, both_hemispheres, draw_map
from glmfmri.report.colours import Overlay
from glmfmri.report.page import Block, Chapter, Note, Plot, Section

_LEFT, _RIGHT = "hemi-L", "hemi-R"


def join_hemispheres(chapters: Sequence[Chapter]) -> None:
    """Where two sections differ only in their hemisphere, the left one gets the maps of both."""
    places = {
        (chapter.title, section.title): (chapter.sections, index)
        for chapter in chapters
        for index, section in enumerate(chapter.sections)
    }
    for titles, (sections, index) in places.items():
        mirrored = titles[0].replace(_LEFT, _RIGHT), titles[1].replace(_LEFT, _RIGHT)
        if mirrored != titles and mirrored in places:
            others, other = places[mirrored]
            sections[index], others[other] = _paired(sections[index], others[other])


def _paired(left: Section, right: Section) -> tuple[Section, Section]:
    @cache
    def blocks() -> tuple[list[Block], list[Block]]:
        of_left, of_right = list(left.blocks()), list(right.blocks())
        partners = {plot.name: (k, drawn) for k, plot, drawn in _maps(of_right, "CortexRight")}
        for index, plot, drawn in list(_maps(of_left, "CortexLeft")):
            if plot.name in partners:
                other, partner = partners[plot.name]
                scene, overlay = both_hemispheres([drawn, partner])
                caption = plot.caption.replace(
                    NONE_SURVIVES, "" if overlay.is_thresholded else NONE_SURVIVES
                )
                caption += " The figure has both hemispheres."
                of_left[index] = Plot(plot.name, caption, partial(draw_map, scene, overlay))
                of_right[other] = Note("The left hemisphere's figure shows this map too.")
        return of_left, of_right

    return replace(left, blocks=lambda: blocks()[0]), replace(right, blocks=lambda: blocks()[1])


def _maps(
    blocks: Sequence[Block], structure: str
) -> Iterator[tuple[int, Plot, tuple[Scene, Overlay]]]:
    """The index, plot, scene and overlay of each block that draws a map of this surface alone."""
    for index, block in enumerate(blocks):
        if not isinstance(block, Plot) or not isinstance(block.draw, partial):
            continue
        if block.draw.func is draw_map:
            scene, overlay = block.draw.args[:2]
            if [part.name for part in scene.space.structures] == [structure]:
                yield index, block, (scene, overlay)
