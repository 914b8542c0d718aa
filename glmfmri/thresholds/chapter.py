"""The chapter of contrasts that were thresholded again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from glmfmri.engine.registry import get_step
from glmfmri.engine.step import OnPage
from glmfmri.errors import InputError, counted
from glmfmri.io.entities import parse_entities
from glmfmri.report import words
from glmfmri.report.brains import Scene, scene_of
from glmfmri.report.page import Block, Chapter, Section
from glmfmri.results.provenance import InputFile
from glmfmri.results.saved import Saved, find_manifest
from glmfmri.thresholds import blocks
from glmfmri.thresholds.methods import threshold_methods
from glmfmri.thresholds.record import Rethresholded, ThresholdRecord


def threshold_chapter(saved: Saved, place: OnPage) -> Chapter:
    """The report of `glmfmri threshold`: a section for each contrast."""
    record = saved.record(ThresholdRecord)
    contrasts = record.contrasts
    drawn = list(contrasts)[: blocks.MOST_MAPS]
    sections = [Section(n, partial(_thresholded, saved, record, contrasts[n])) for n in drawn]
    of_maps = (text for inference in contrasts.values() for text in inference.notices)
    facts = {"Options": words.settings(record.options)} | words.mask(record.mask)
    return Chapter(
        place.title,
        f"{counted(len(contrasts), 'contrast')}, thresholded.",
        sections,
        threshold_methods(contrasts.values(), record.options, record.mask),
        notices=[*dict.fromkeys([*record.notices, *of_maps]), *blocks.left_out(len(contrasts))],
        facts=facts | words.software(record),
    )


def _thresholded(
    saved: Saved, record: ThresholdRecord, inference: Rethresholded
) -> Iterator[Block]:
    """The job that made the contrast, if it is as it was, has its z map and perhaps a mean."""
    name, known, z_map = inference.files["z"], None, None
    z_stem = f"{inference.start}_stat-z_statmap"
    if saved.has(f"{z_stem}.json"):  # a result from Python is saved with its contrast
        z_map = saved.image(z_stem)
    if isinstance(source := inference.input, InputFile) and not source.has_changed:
        with suppress(InputError):
            job = find_manifest(source.path)
            known = get_step(job.step).scene(job)
            z_map = z_map or job.image(Path(z_stem).name)
    is_array = name.endswith(".npy")
    scene = Scene(saved.space_of(name)) if is_array else scene_of(saved.path(name), known)[0]
    meshes = blocks.meshes_of(record.options) or scene.meshes
    scene = replace(scene, name=scene.name or parse_entities(name).get("space"), meshes=meshes)
    z = None if z_map is None else scene.space.to_columns(z_map)
    yield from blocks.thresholded_blocks(saved, scene, inference, z, mask=record.mask)
