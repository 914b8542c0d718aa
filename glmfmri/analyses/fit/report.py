"""A first-level fit in a report: its chapter and its methods text, from its saved files alone."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import starmap

import numpy as np
import pandas as pd

from glmfmri.analyses.fit.analysis import STEP
from glmfmri.analyses.fit.saved import CURVES, RESPONSIVE_LATENCY, SPECTRUM, SavedFit
from glmfmri.design.columns import READY_MADE
from glmfmri.design.strategies import DISPLACEMENT
from glmfmri.engine.step import OnPage
from glmfmri.glm.units import PERCENT
from glmfmri.io.bids.anatomy import own_t1w
from glmfmri.io.entities import parse_entities
from glmfmri.notices import Notice
from glmfmri.regions.blocks import read_values, subject_blocks
from glmfmri.regions.subject_record import VALUES
from glmfmri.report import charts, words
from glmfmri.report.blocks import map_blocks
from glmfmri.report.brains import Scene, draw_coverage, draw_map
from glmfmri.report.colours import Overlay
from glmfmri.report.designs import plot_design
from glmfmri.report.page import Block, Chapter, Note, Plot, Section, anchor
from glmfmri.report.responses import plot_learnt_response
from glmfmri.report.timing import add_timing
from glmfmri.results.provenance import InputFile
from glmfmri.runs.methods import (
    NOISE,
    RESPONSES,
    describe_curve,
    describe_response,
    event_methods,
    nuisance_methods,
)
from glmfmri.runs.record import data_methods
from glmfmri.table import Link, Table, number
from glmfmri.thresholds import blocks
from glmfmri.thresholds.methods import threshold_methods

_MOST_OPEN_RUNS = 3
_MOST_NAMES = 30


def mean_scene(fit: SavedFit) -> Scene:
    """The fit's mask, with the mean image of its runs and any anatomy beside them."""
    record = fit.record
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means = [_values(fit, f"{run}stat-mean_statmap") for run in record.run_prefixes]
        mean = np.nanmean(means, axis=0)
    entities = parse_entities(words.file_name(record.runs[0].bold)) | parse_entities(record.prefix)
    bold, meshes = record.runs[0].bold, blocks.meshes_of(record.threshold)
    anatomy = own_t1w(bold.path) if isinstance(bold, InputFile) and fit.space.grid else None
    return Scene(fit.space, mean, entities.get("space"), meshes, anatomy)


def _values(fit: SavedFit, stem: str) -> np.ndarray:
    return fit.saved.values(stem, fit.space)


def fit_chapter(fit: SavedFit, place: OnPage) -> Chapter:
    """Warnings lead the chapter, advice joins the notices, and the other checks are only listed."""
    record, findings = fit.record, fit.checks["findings"]
    advice = [Notice(f["check"], f["message"]) for f in findings if f["level"] == "advice"]
    drawn = [name for name, about in record.contrasts.items() if about.runs]
    notices = [*advice, *record.notices, *blocks.left_out(len(drawn))]
    if fit.saved.has(nodes := f"{record.prefix}nodes.json"):
        text = f"The contrasts here are over all runs. {nodes} lists every node's maps."
        notices.append(Notice("node_maps", text))
    inferences = [about.inference for about in record.contrasts.values()]
    inferences += record.conjunctions.values()
    thresholds = threshold_methods(inferences, record.threshold, record.small_volume)
    facts = {"Model": words.settings(record.model), "Threshold": words.settings(record.threshold)}
    return Chapter(
        place.title,
        str(next(STEP.summary(fit))),
        _sections(fit, place.scene() or mean_scene(fit), place.title, drawn[: blocks.MOST_MAPS]),
        words.paragraph([*fit_sentences([fit]), thresholds]),
        [f["message"] for f in findings if f["level"] == "warning"],
        notices,
        [(f["level"], f["message"]) for f in findings if f["level"] != "warning"],
        facts | words.mask(record.mask) | words.software(record),
    )


def _sections(fit: SavedFit, scene: Scene, title: str, drawn: list[str]) -> list[Section]:
    """`drawn` are the names of the contrasts that get a section each."""
    record, count = fit.record, len(fit.record.runs)
    sections = [Section(f"Contrast: {k}", partial(_contrast, fit, scene, k)) for k in drawn]
    sections += blocks.conjunction_sections(fit.saved, scene, record.conjunctions)
    if fit.saved.has(record.prefix + VALUES):
        regions = partial(subject_blocks, fit.saved, record.prefix, record.unit)
        sections.append(Section("Regions", regions))
    if record.response is not None:
        sections.append(Section("Learnt response", partial(_response, fit, scene)))
    add_timing(sections, fit.checks)
    sections.append(Section("Runs", partial(_runs, fit, title), is_check=True))
    # Where a warning singles out a few runs, those are the ones to look at.
    warned = (f["runs"] for f in fit.checks["findings"] if f["level"] == "warning")
    odd = {number for runs in warned if len(runs) <= _MOST_OPEN_RUNS for number in runs}
    for k in range(count):
        is_open = k + 1 in (odd or {1})
        show = partial(_run, fit, scene, k)
        sections.append(Section(f"Run {k + 1}", show, is_open, is_check=True))
    return sections


def _contrast(fit: SavedFit, scene: Scene, name: str) -> Iterator[Block]:
    about = fit.record.contrasts[name]
    start = f"{fit.record.prefix}contrast-{about.label}_"
    if about.inference is None:
        yield Note("Only ridge can estimate this contrast, so it has no test.", "lead")
        effect = _values(fit, f"{start}desc-ridge_stat-effect_statmap")
        if effect.ndim == 1:
            label = f"Ridge estimate ({fit.record.unit})"
            yield from map_blocks(scene, Overlay(effect, label), "map")
        return
    z = _values(fit, f"{start}stat-z_statmap")
    yield from blocks.thresholded_blocks(
        fit.saved, scene, about.inference, z, mask=fit.record.small_volume
    )
    if fit.saved.has(f"{start}desc-peak_timeseries.tsv"):
        yield _peak(fit, f"{start}desc-peak_")
    elif about.peak_z is not None:
        yield Note(
            "The response at the peak was not saved, as it was found with --no-report. To add it, "
            "fit again, or run the participant level again, without that flag."
        )


def _peak(fit: SavedFit, start: str) -> Plot:
    saved, response, averages = fit.saved, None, ""
    about, series = saved.json(f"{start}timeseries.json"), saved.table(f"{start}timeseries.tsv")
    if saved.has(f"{start}response.tsv"):
        response = saved.table(f"{start}response.tsv", text=["condition"])
        averages = " Small panels average it around each condition's onsets, ± 1 standard error."
    caption = (
        f"The response at the peak (z = {number(about['Z'], 2)}, at "
        f"{about['Place'].replace('-', '−')}), less the fitted confounds and drift.{averages} "
        "This place was chosen for its fit, so it flatters the model."
    )
    return Plot("peak", caption, partial(charts.plot_peak, series, response, about["Units"]))


def _response(fit: SavedFit, scene: Scene) -> Iterator[Block]:
    """The learnt curves, and the latencies of the voxels that respond."""
    latency = _values(fit, fit.record.prefix + RESPONSIVE_LATENCY)
    responds, noun = np.isfinite(latency), scene.space.noun
    yield Note(describe_curve(fit.record.response), "lead")
    caption = "The learnt response to a brief event."
    if responds.any():
        caption += (
            f" The task clearly fits {responds.sum():,} {noun}. Early and late are the 10th and "
            "90th percentiles of their latencies, which are counted on the right."
        )
    curves = fit.saved.table(fit.record.prefix + CURVES)
    yield Plot("response", caption, partial(plot_learnt_response, curves, latency[responds], noun))
    if responds.any():
        caption = f"Seconds by which those {noun} peak later than the canonical response."
        draw = partial(draw_map, scene, Overlay(latency, "Latency (s)", responds))
        yield Plot("latency", f"{caption} {scene.caption}".strip(), draw)


def _runs(fit: SavedFit, title: str) -> Iterator[Block]:
    """A row for each run: its file, its length, the volumes left out and the head's motion."""
    runs, rows = fit.record.runs, []
    files = words.telling_names([run.bold for run in runs])
    for k, volumes in enumerate(fit.volumes):
        name = f"Run {k + 1}"
        row = {"run": Link(name, f"#{anchor(title, name)}"), "data": files[k]}
        row |= {"TR (s)": f"{runs[k].tr:g}", "volumes": number(len(volumes))}
        for column, count in volumes[["censored", "outlying"]].sum().items():
            row[str(column)] = f"{count} ({count / len(volumes):.0%})" if count else "0"
        if DISPLACEMENT in volumes and (moves := volumes[DISPLACEMENT]).notna().any():
            row |= {"mean FD": number(moves.mean(), 2), "largest FD": number(moves.max(), 2)}
        rows.append(row)
    table = pd.DataFrame(rows)
    motion = " FD is framewise displacement, in mm." if "mean FD" in table else ""
    yield Table(table, f"Outlying volumes are those that the noise model gave no weight.{motion}")


def _run(fit: SavedFit, scene: Scene, index: int) -> Iterator[Block]:
    """One run's design, motion, residual spectrum and coverage."""
    start, about = fit.record.run_prefixes[index], fit.design_sidecars[index]
    matrix = fit.design_matrices[index].set_axis(pd.Index(about["FrameTimes"], name="time"))
    caption = (
        f"The design matrix: {len(matrix):,} volumes and {matrix.shape[1]} columns, of rank "
        f"{about['Rank']}."
    )
    yield Plot("design", caption, partial(plot_design, matrix))
    volumes, spectrum = fit.volumes[index], fit.saved.table(start + SPECTRUM)
    caption = "The spectrum of the residuals, which the p-values take to be flat after whitening."
    if charts.has_movement(volumes):
        caption = f"Left: motion, and volumes left out. Right: t{caption[1:]}"
    else:
        caption += " No volume was left out, and the motion is not known."
    yield Plot("quality", caption, partial(charts.plot_run, volumes, spectrum))
    tested = np.isfinite(_values(fit, f"{start}stat-residualVariance_statmap"))
    caption = f"Coverage: {tested.sum():,} of {len(tested):,} {fit.space.noun} were tested."
    if scene.volume is None or not tested.any():
        yield Note(caption)
    else:
        mean = _values(fit, f"{start}stat-mean_statmap")
        yield Plot("coverage", caption, partial(draw_coverage, scene, mean, tested))


def fit_sentences(fits: Sequence[SavedFit]) -> Iterator[str]:
    """The methods text for the runs of one subject's fit or of several, up to the threshold."""
    records = [fit.record for fit in fits]
    record = records[0].model_copy(update={"runs": [run for r in records for run in r.runs]})
    model, designs = record.model, [design for fit in fits for design in fit.design_sidecars]
    columns = [list(matrix) for fit in fits for matrix in fit.design_matrices]
    is_standard = str(model.hrf).casefold().partition("+")[0].strip() in RESPONSES
    yield from data_methods(record)
    terms = dict.fromkeys(term for design in designs for term in design["Terms"])
    yield f"The general linear model had task regressors for {words.joined(terms, 20)}."
    has_own_drift = False
    if record.study and record.study.settings.get("graph"):
        yield "They were built as a BIDS Stats Model specified."
        if is_standard:
            yield f"Convolution was with {describe_response(model)}."
    elif has_own_drift := any(design.get("Response") == READY_MADE.name for design in designs):
        yield "They came from a ready-made design matrix."
    else:
        yield from event_methods(model, [r.response for r in records if r.response is not None])
    yield from nuisance_methods(record, designs, columns, has_own_drift)
    yield NOISE[model.noise]
    if any(r.is_noise_shared for r in records):
        yield (
            "For those variances, the spectrum's shape was partly pooled over a subject's runs, by "
            "empirical Bayes."
        )
    if model.ridge:
        penalty = "learnt by marginal likelihood" if model.ridge == "auto" else f"{model.ridge:g}"
        yield f"Ridge estimates (penalty {penalty}) were also computed; tests were not penalised."
    if any(len(about.runs) > 1 for r in records for about in r.contrasts.values()):
        yield "Runs were combined as fixed effects, weighted by their precision."
    expressions = {k: about.expression for r in records for k, about in r.contrasts.items()}
    yield from filter(None, starmap(words.contrast_sentence, expressions.items()))
    yield f"Effects are in {record.unit}."
    if record.unit == PERCENT and is_standard:
        yield "A long block holds its regressor at 1, and a brief event peaks lower."
    if record.regions:
        yield record.regions.definition
        names = read_values(fits[0].saved, record.prefix + VALUES)["region"].unique()
        if not all(f"{name} (" in record.regions.definition for name in names):  # as spheres are
            yield f"The regions were {words.joined(names, _MOST_NAMES)}."
