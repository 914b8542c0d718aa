"""Show the maps of both hemispheres in one figure, although each has a job or model of its own."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from glmfmri.report.blocks import NONE_SURVIVES
from glmfmri.report.brains import both_hemispheres, draw_map
from glmfmri.report.page import Block, Chapter, Note, Plot, Section

_LEFT, _RIGHT = "hemi-L", "hemi-R"
_BOTH = " The figure has both hemispheres."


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
    blocks = cache(lambda: _joined(list(left.blocks()), list(right.blocks())))
    return replace(left, blocks=lambda: blocks()[0]), replace(right, blocks=lambda: blocks()[1])


def _joined(left: list[Any], right: list[Any]) -> tuple[list[Block], list[Block]]:
    """Two sections' blocks, with each map that both have drawn once, among the left's."""
    partners = {one.name: (k, one) for k, one in enumerate(right) if _draws(one, "CortexRight")}
    for index, plot in enumerate(left):
        if _draws(plot, "CortexLeft") and plot.name in partners:
            other, partner = partners[plot.name]
            scene, overlay = both_hemispheres([plot.draw.args[:2], partner.draw.args[:2]])
            remark = "" if overlay.is_thresholded else NONE_SURVIVES
            caption = plot.caption.replace(NONE_SURVIVES, remark) + _BOTH
            left[index] = Plot(plot.name, caption, partial(draw_map, scene, overlay))
            right[other] = Note("The left hemisphere's figure shows this map too.")
    return left, right


def _draws(block: Any, structure: str) -> bool:
    """Whether a block draws a map of just this surface. Its `draw` holds the scene and overlay."""
    is_map = isinstance(block, Plot) and getattr(block.draw, "func", None) is draw_map
    return is_map and [part.name for part in block.draw.args[0].space.structures] == [structure]
