"""The chapters of one subject's similarity analysis, and of a group's."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from glmfmri.analyses.rsa.analysis import MEASURES, STEP, read_result, saved_stems
from glmfmri.analyses.rsa.group_step import GroupRsa, mean_rdms
from glmfmri.analyses.rsa.options import MEAN_DISTANCE
from glmfmri.design.group.design import MEAN
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import OnPage
from glmfmri.group.places.wording import table_of_tests
from glmfmri.report.blocks import map_blocks
from glmfmri.report.brains import scene_of
from glmfmri.report.colours import Overlay
from glmfmri.report.lags import plot_lags
from glmfmri.report.page import Block, Note, Plot, Section
from glmfmri.report.similarity import plot_model_scores, plot_rdms

_MOST_DRAWN = 6


def subject_sections(result: SavedResult, place: OnPage) -> Iterator[Section]:
    """The regions' distances, and then the first of a searchlight's maps."""
    yield Section("Distances", partial(_distances, result))
    stems = saved_stems(result.saved)
    for name in list(stems)[:_MOST_DRAWN]:
        yield Section(f"Searchlight: {name}", partial(_sphere_map, result, stems, name, place))


def group_sections(result: SavedResult, tests: pd.DataFrame, place: OnPage) -> Iterator[Section]:
    """What follows the common `tests` in a group's chapter."""
    record = result.record
    if record.regions:
        yield Section("Regions", partial(_group_regions, result, tests))
    for name in [name for name in record.maps if f"{name} p_fwe" in record.maps][:_MOST_DRAWN]:
        draw = partial(_sphere_map, result, record.maps, name, place)
        yield Section(f"Searchlight: {name}", draw)


def _rdm_plot(name: str, rdms: Mapping[str, pd.DataFrame], drawn: Sequence[str], what: str) -> Plot:
    caption = what if len(drawn) == len(rdms) else f"{what} These are {len(drawn)} of {len(rdms)}."
    return Plot(name, caption, partial(plot_rdms, {key: rdms[key] for key in drawn}))


def _distances(job: SavedResult) -> Iterator[Block]:
    result = read_result(job.saved, with_maps=False)
    yield from (part for part in STEP.summary(job) if not isinstance(part, str))
    best = list(result.regions.nlargest(_MOST_DRAWN, MEAN_DISTANCE).index)
    yield _rdm_plot("distances", result.rdms, best, "The distances.")
    for name in [MEAN_DISTANCE, *result.models][:_MOST_DRAWN] if job.record.lags else ():
        usual = name == MEAN_DISTANCE and job.record.options.distance == "correlation"
        draw = partial(plot_lags, job.output("by_lag"), name, float(usual))
        yield Plot(f"lags of {name}", f"The score of {name} at each lag from the onset.", draw)
    if result.models:
        yield _rdm_plot("models", result.models, list(result.models)[:_MOST_DRAWN], "The models.")


def _sphere_map(
    result: SavedResult, stems: Mapping[str, str], name: str, place: OnPage
) -> Iterator[Block]:
    """One of the maps with these `stems`, thresholded if its family-wise p is among them."""
    saved, record = result.saved, result.record
    scene, values = scene_of(saved.image(stems[name]), place.scene())
    label = "Mean distance" if name == MEAN_DISTANCE else MEASURES[record.options.compare]
    survives, caption = None, "Not thresholded."
    if stem := stems.get(f"{name} p_fwe"):
        alpha = record.alpha
        survives = saved.values(stem, scene.space) <= np.float32(alpha)
        text = f"{survives.sum():,} spheres are above 0 at a family-wise p of {alpha:g}."
        yield Note(text, "lead")
        caption = "The subjects' mean in those spheres." if survives.any() else caption
    yield from map_blocks(scene, Overlay(values, label, survives), "map", caption)


def _group_regions(result: SavedResult, tests: pd.DataFrame) -> Iterator[Block]:
    record, best = result.record, tests.sort_values(["p_fwe", "p"])["region"]
    drawn = list(dict.fromkeys([*best, *record.regions]))[:_MOST_DRAWN]
    if models := [name for name in record.models if name in set(tests.get("model", ()))]:
        scores, label = GroupRsa.table_of(result, "scores"), MEASURES[record.options.compare]
        ceilings = tests.drop_duplicates(["region", "model"])
        draw = partial(plot_model_scores, scores, ceilings, drawn, models, label)
        yield Plot("scores", "A dot for each subject, and a bar for their mean.", draw)
    if (table := GroupRsa.table_of(result, "differences")) is not None:
        if "test" not in table:  # an early folder
            table = table.assign(test=MEAN, effect=table["mean"])
        yield Note("Two-sided tests of one model's score less another's.", "lead")
        yield table_of_tests(table, "", keys=["test", "model", "versus"])
    yield _rdm_plot("distances", mean_rdms(result), drawn, "The subjects' mean distances.")
