"""The standard chapter of a report, from what a step says of a saved result."""

from collections.abc import Iterator

from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import AnyStep, OnPage
from glmfmri.options import Options
from glmfmri.report import words
from glmfmri.report.blocks import map_blocks
from glmfmri.report.brains import scene_of
from glmfmri.report.colours import Overlay
from glmfmri.report.page import Block, Chapter, Note
from glmfmri.results.saved import Saved


def standard_chapter(step: AnyStep, saved: Saved, place: OnPage) -> Chapter:
    """The first line of the summary, the step's sections and sentences, and the settings."""
    result = SavedResult(saved)
    record = result.record
    options = [value for _, value in record if isinstance(value, Options)]
    facts = {"Model": words.settings(*options)} if options else {}
    return Chapter(
        place.title,
        next((line for line in step.summary(result) if isinstance(line, str)), ""),
        list(step.sections(result, place)),
        step.methods([saved]),
        notices=list(record.notices),
        facts=facts | words.mask(getattr(record, "mask", None)) | words.software(record),
    )


def standard_blocks(step: AnyStep, result: SavedResult, place: OnPage) -> Iterator[Block]:
    """The summary after its first line, and then each map that has a label."""
    for index, part in enumerate(step.summary(result)):
        if not isinstance(part, str):
            yield part
        elif index:
            yield Note(part, "lead")
    for role in result.saved.roles.values():
        if role.label:
            yield from saved_map_blocks(result, role.name, place)


def saved_map_blocks(
    result: SavedResult,
    name: str,
    place: OnPage,
    above: float | None = None,
    caption: str = "",
    figure: str = "",
) -> Iterator[Block]:
    """The figure and the viewer of one map, drawn everywhere or only `above` a value.

    `figure` names the figure's file, if `name` should not.
    """
    file = result.files[name]
    if file.endswith(".npy"):
        yield Note(f"The data came as arrays, so {file} has no place in a brain to be drawn in.")
        return
    scene, values = scene_of(result.saved.path(file), place.scene())
    shown = None if above is None else values > above
    overlay = Overlay(values, result.saved.roles[file].label or name, shown)
    yield from map_blocks(scene, overlay, figure or name, caption)
