"""Decoding in a report: the figures of one decoding and of a group's, and the methods text."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.analyses.decoding.analysis import (
    DecodingRecord,
    headline,
    lags_table,
    regions_table,
    spheres_headline,
)
from glmfmri.analyses.decoding.compute import (
    Scores,
    chance_of,
    measure_name,
    measure_of,
    sidecar_of,
)
from glmfmri.analyses.decoding.group import (
    GroupDecoding,
    GroupSpheres,
    group_spheres_headline,
    regions_headline,
)
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import OnPage
from glmfmri.errors import InputError
from glmfmri.glm.units import current_wording
from glmfmri.notices import as_notice
from glmfmri.report.blocks import map_blocks
from glmfmri.report.brains import Framing, Scene, draw_map, scene_of
from glmfmri.report.colours import Overlay
from glmfmri.report.decoding_charts import (
    plot_confusion,
    plot_folds,
    plot_null,
    plot_predictions,
    plot_subjects,
)
from glmfmri.report.lags import plot_lags
from glmfmri.report.page import Block, Note, Plot, Section
from glmfmri.report.words import file_name, joined, paragraph, plain_name, seed_sentence, span
from glmfmri.table import Column, Table, capital, decimals, p_value
from glmfmri.thresholds.blocks import MOST_MAPS, left_out

_MOST_REGIONS = 20
_COLUMNS = {
    "sd": decimals("SD", 3),
    "prevalence": decimals("Prevalence, at least", 2),
    "prevalence_estimate": decimals("Prevalence, about", 2),
    "p_majority_fwe": Column("p of most", p_value),
}
_DECODERS = {
    "logistic": "L2-penalised logistic regression",
    "softmax": "L2-penalised softmax regression",
    "l1": "L1-penalised logistic or softmax regression",
    "ridge": "a ridge classifier",
    "svm": "a linear support vector machine with the squared hinge loss",
    "regression": "ridge regression",
}


def decoding_sections(result: SavedResult, place: OnPage) -> Iterator[Section]:
    """The scores, and then the regions, the searchlight and the patterns where there are any."""
    scores, scene = result.output("scores"), None
    with suppress(InputError):  # the fit's chapter says what is wrong with its files
        scene = place.scene()
    yield Section("Held-out predictions", partial(_scores, result, scores))
    if "regions" in result.files:
        yield Section("Regions", partial(_regions, result, scores))
    if "lags" in scores:
        yield Section("Lags", partial(_lags, result, scores))
    if "searchlight" in scores:
        yield Section("Searchlight", partial(_searchlight, result, scores["searchlight"], scene))
    patterns = [file for name, file in result.files.items() if name.startswith("pattern ")]
    if images := [file for file in patterns if not file.endswith(".npy")]:
        yield Section("Patterns", partial(_patterns, result, images, scene))


def _scores(result: SavedResult, scores: Scores) -> Iterator[Block]:
    yield Note(headline(scores), "lead")
    folds, measure = pd.DataFrame(scores["folds"]), measure_of(scores)
    caption = "Folds share training data, so their spread is no standard error."
    yield Plot("folds", caption, partial(plot_folds, folds, chance_of(scores), measure))
    if "p" in scores:
        nulls, label = result.output("permutations"), capital(measure_name(scores))
        for side, null in nulls.groupby("shuffled") if "shuffled" in nulls else [("all", nulls)]:
            caption = f"The whole validation, with permutations of {shuffled(scores)}"
            caption += "." if side == "all" else f", on the {side} side."
            draw = partial(plot_null, null[measure], scores[measure], label)
            yield Plot("null" if side == "all" else f"null-{side}", caption, draw)
    if scores["classes"]:
        confusion = pd.DataFrame(scores["confusion"], scores["classes"], scores["classes"])
        caption = "The confusion matrix: counts of held-out patterns."
        yield Plot("confusion", caption, partial(plot_confusion, confusion))
    else:
        caption = "Each held-out pattern. Predictions on the dashed line would be exact."
        draw = partial(plot_predictions, result.output("table"), scores["target"])
        yield Plot("predictions", caption, draw)


def _lags(result: SavedResult, scores: Scores) -> Iterator[Block]:
    captions = {
        "by_lag": "The score at each lag from the onset. Filled dots have a family-wise p ≤ 0.05.",
        "lag_pairs": "Models of one lag, tested on held-out patterns at each. It is not tested.",
    }
    for name, caption in captions.items():
        draw = partial(plot_lags, result.output(name), measure_of(scores), chance_of(scores))
        yield Plot(name.replace("_", "-"), caption, draw)
    yield lags_table(result, scores)


def _regions(result: SavedResult, scores: Scores) -> Iterator[Block]:
    yield from _region_maps(result)
    yield regions_table(result, scores, most=_MOST_REGIONS)


def _region_maps(result: SavedResult) -> Iterator[Block]:
    for name in (name for name in result.files if name.startswith("region_map")):
        scene, values = scene_of(result.saved.path(file := result.files[name]), None)
        meshes = tuple(filter(Path.is_file, map(Path, sidecar_of(result, file)["Mesh"])))
        overlay = Overlay(values, result.saved.roles[file].label)
        caption = "Each region's score. It is not thresholded."
        yield from map_blocks(replace(scene, meshes=meshes), overlay, name, caption)


def _searchlight(result: SavedResult, about: Scores, known: Scene | None) -> Iterator[Block]:
    scene, above = scene_of(result.saved.path(result.files["above_chance"]), known)
    survives, caption = None, "Not thresholded: chance alone puts some spheres well above zero."
    if "p" in result.files:
        survives = scene.space.to_columns(result.saved.path(result.files["p"])) <= np.float32(0.05)
    overlay = Overlay(above, f"{capital(about['measure'])} − chance", survives)
    yield Note(spheres_headline(about), "lead")
    yield from map_blocks(scene, overlay, "map", "" if overlay.is_thresholded else caption)


def _patterns(result: SavedResult, files: list[str], known: Scene | None) -> Iterator[Block]:
    yield Note(
        "Haufe patterns show where the decoded signal is, which the decoder's weights do not. They "
        "come from one model of all the training patterns, and are not tested."
    )
    yield from map(Note, left_out(len(files)))
    for file in files[:MOST_MAPS]:
        about = sidecar_of(result, file)
        known, values = scene_of(result.saved.path(file), known)
        overlay, caption = Overlay(values, "Pattern"), f"The pattern of {about['Favours']}, "
        unit = current_wording(about["Units"])
        caption += f"in {unit}. Warm colours favour it, and cool ones count against it."
        is_decoded, framing = np.isfinite(values) & (values != 0), None
        if within := result.record.within:
            caption += f" Only the outlined features{within} were decoded."
            framing = Framing(outlines=[is_decoded])
            overlay = Overlay(values, "Pattern, not tested", is_decoded)  # so slices keep to them
        draw = partial(draw_map, known, overlay, framing, glass=False)
        yield Plot(about["Favours"], f"{caption} {known.caption}", draw)


def group_sections(result: SavedResult) -> Iterator[Section]:
    """What follows a group's common tests: the subjects' scores, prevalence, and searchlights."""
    if (regions := GroupDecoding.table_of(result, "regions")) is not None:
        yield Section("Regions", partial(_group_regions, result, regions))
    for spheres in result.record.spheres:
        title = f"Searchlight {spheres.hemisphere}".strip()
        yield Section(title, partial(_group_spheres, result, spheres))


def _group_regions(result: SavedResult, regions: pd.DataFrame) -> Iterator[Block]:
    """The subjects' scores in the best of a group's `regions`, and the table of those."""
    record, scores = result.record, pd.DataFrame(GroupDecoding.table_of(result, "accuracies"))
    yield Note(regions_headline(record, regions), "lead")
    best = record.renamed(regions).dropna(subset="mean").sort_values("mean", ascending=False)
    scores = scores.rename(columns=record.called)[list(best["region"][:_MOST_REGIONS])]
    draw = partial(plot_subjects, scores, record.chance, record.measure)
    yield Plot("subjects", "A dot for each subject, and a bar for their mean.", draw)
    yield from _region_maps(result)
    caption = f"The {record.measure}. Any p is against the subjects' own permutations."
    yield Table(best, caption, _COLUMNS, _MOST_REGIONS)


def _group_spheres(result: SavedResult, spheres: GroupSpheres) -> Iterator[Block]:
    """The maps of a group's mean searchlight and, where it is above 0, of its prevalence."""
    saved, record = result.saved, result.record
    yield Note(group_spheres_headline(record, spheres), "lead")
    scene, above = scene_of(saved.image(spheres.stems["above_chance"]), None)
    label, alpha = f"Mean {record.measure} − chance", record.options.alpha
    if not record.is_tested:
        yield from map_blocks(scene, Overlay(above, label), "mean", "Not thresholded.")
        return
    survives = saved.values(spheres.stems["p_fwe"], scene.space) <= np.float32(alpha)
    caption = "Where some subjects carry information." if survives.any() else "Not thresholded."
    yield from map_blocks(scene, Overlay(above, label, survives), "mean", caption)
    bound = saved.values(spheres.stems["prevalence"], scene.space)
    if (bound > 0).any():
        caption = "The least share of the population that carries information."
        overlay = Overlay(bound, "Prevalence, at least", bound > 0)
        yield next(map_blocks(scene, overlay, "prevalence", caption))


def decoding_methods(results: Sequence[SavedResult]) -> str:
    """The methods paragraph of one decoding, or of the same one in several subjects."""
    record, every = results[0].record, [result.output("scores") for result in results]
    return paragraph([*_validation(record, every), _penalty(record), *_tests(record, every[0])])


def _validation(record: DecodingRecord, every: Sequence[Scores]) -> Iterator[str]:
    scores, options = every[0], record.options
    patterns, features = (span(one[size] for one in every) for size in ("patterns", "voxels"))
    target = scores["target"]
    if scores["classes"]:
        target += f" ({joined(scores['classes'], 20)})"
    is_by_run = all(fold["fold"].startswith("run ") for fold in scores["folds"])
    scheme = f"leave-one-{options.groups}-out " if is_by_run else ""
    model = record.estimator or _DECODERS[scores["model"]]
    if scores.get("subjects") == len(scores["folds"]):
        scheme = "leave-one-subject-out "
    folds = span(len(one["folds"]) for one in every)
    how = "one training and test split" if folds == "1" else f"{scheme}cross-validation"
    yield (
        f"The target {target} was predicted from {patterns} patterns of {features} features"
        f"{record.within} by {model}, in {how}{f' ({folds} folds)' * (folds != '1')}."
    )
    if merged := [text for text in options.classes if "=" in text]:
        yield f"The classes were defined as {joined(merged, 30)}."
    if record.atlas:
        yield f"Each region of {plain_name(file_name(record.atlas))} was also decoded on its own."
    if record.splitter:
        yield f"The folds were those of {record.splitter}."
    if scores.get("subjects"):
        is_stratified = scores.get("one_label_each") and not record.splitter
        how = " and were stratified by the target" if is_stratified else ""
        yield f"Folds kept each of the {scores['subjects']:,} subjects whole{how}."
    if _has(record, "groups_held_out"):
        yield f"No fold divided the subjects of one level of {options.groups}."
    if options.covariates:
        yield (
            f"The linear effects of {joined(options.covariates)} on each feature were estimated in "
            "each training fold, and removed from its training and test patterns."
        )
    if _has(record, "target_adjusted"):
        yield "The target was adjusted for the same covariates, over all subjects."
    if scores.get("scored_within"):
        yield f"Predictions were scored within each level of {scores['scored_within']}."
    if options.train:
        yield f"Training used only patterns with {options.train}."
    if options.test:
        yield f"Testing used only patterns with {options.test}."
    if record.has_own_sides:
        yield "Training and testing used separately chosen sets of patterns."
    if scores["centred"]:
        yield "Patterns were centred within runs."
    yield "Features were standardised on each training fold."
    if options.select:
        yield f"The best {options.select} were selected by their F statistic in each training fold."


def _has(record: DecodingRecord, code: str) -> bool:
    return any(as_notice(notice).code == code for notice in record.notices)


def _penalty(record: DecodingRecord) -> str:
    if record.estimator:
        return "The estimator was fitted with its own settings."
    if record.options.alpha:
        return f"The penalty was fixed at {record.options.alpha:g}."
    if record.default_penalty is None:
        return (
            "The penalty was chosen by nested cross-validation wherever a fold had enough training "
            "runs, and was otherwise a default."
        )
    if record.default_penalty:
        return "In folds with too few runs for nested cross-validation, a default penalty was used."
    return "The penalty was chosen by nested cross-validation."


def shuffled(scores: Scores) -> str:
    """Say what the permutations shuffled, as the object of a sentence."""
    if not scores.get("subjects"):
        return "the labels within runs"
    if scores.get("one_label_each"):
        within = joined(filter(None, ["fold", scores.get("scored_within")]))
        return f"whole subjects' labels within each {within}"
    return "the classes' names in each subject" if scores["classes"] else "each subject's sign"


def _tests(record: DecodingRecord, scores: Scores) -> Iterator[str]:
    if measure_of(scores) == "auc":
        yield "The score was the area under the ROC curve within runs, averaged over classes."
    if "p" in scores:
        yield (
            f"The p-value is from {scores['permutations']:,} permutations of {shuffled(scores)}, "
            "each repeating the whole validation."
        )
    if record.options.blocks:
        yield f"Patterns of one level of {record.options.blocks} were permuted together."
    if "p" in scores or scores.get("subjects"):
        yield seed_sentence(record.options.seed)
    if lags := scores.get("lags"):
        yield (
            f"Patterns were averaged over {len(lags)} lags. The analysis was repeated at each lag, "
            "and each lag's models were also tested at every other."
        )
        if "p" in scores:
            yield "P-values at lags were corrected by the maximum over them in each permutation."
    if _has(record, "shuffles_shared"):
        yield "Runs with the same order of trials were permuted alike."
    if spheres := scores.get("searchlight"):
        model = _DECODERS.get(spheres["model"], spheres["model"])
        shape = "neighbourhoods of geodesic" if spheres.get("is_geodesic") else "spheres of"
        yield (
            f"A searchlight (Kriegeskorte et al., 2006) used {model} in {shape} "
            f"radius {spheres['radius_mm']:g} mm."
        )
        if "peak_p" in spheres:
            yield "Its p-values were corrected by the maximum over spheres in each permutation."
