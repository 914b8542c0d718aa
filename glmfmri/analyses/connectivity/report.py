"""Connectivity in a report: its chapter, its matrices of pairs and its methods text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap

import pandas as pd

from glmfmri.analyses.connectivity.analysis import STEP, map_title
from glmfmri.analyses.connectivity.compute import ConnectivityRecord, MapRecord
from glmfmri.analyses.connectivity.options import TITLES
from glmfmri.analyses.connectivity.series import as_matrix
from glmfmri.engine.chapter import standard_chapter
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import OnPage
from glmfmri.glm.units import signal_unit
from glmfmri.group.places.wording import outcome, table_of_tests
from glmfmri.io.entities import parse_entities
from glmfmri.report import words
from glmfmri.report.brains import Scene
from glmfmri.report.matrices import plot_matrix
from glmfmri.report.page import Block, Chapter, Note, Plot, Section
from glmfmri.report.words import joined, paragraph, span
from glmfmri.results.maps import contrast_stem
from glmfmri.results.saved import Saved
from glmfmri.runs.methods import NOISE, event_methods, nuisance_methods
from glmfmri.runs.record import data_methods
from glmfmri.thresholds import blocks
from glmfmri.thresholds.methods import threshold_methods

_EFFECTS = {"ppi": "Slope on the seed", "series": "Fisher z"}
_ESTIMATORS = {"ridge": "ridge regression", "lsa": "LS-A", "lss": "LS-S (Mumford et al., 2012)"}
_INTERACTIONS = {
    "neural": "The interactions were formed after a regularised deconvolution of that series "
    "(Gitelman et al., 2003), with centred psychological terms, and convolved again.",
    "bold": "The interactions were the products of that series with the centred task regressors.",
}


def connectivity_chapter(result: SavedResult, place: OnPage) -> Chapter:
    """The first of the maps, and the pairs of regions."""
    record = result.record
    tested = [name for name, about in record.maps.items() if about.inference]
    drawn = [record.maps[name] for name in tested[: blocks.MOST_MAPS]]
    sections = [Section(map_title(about), partial(_map, result, about, place)) for about in drawn]
    if "pairs" in result.files:
        groups = list(result.output("pairs").groupby(["method", "contrast"], sort=False))
        for (method, contrast), pairs in groups[: blocks.MOST_MAPS]:
            show = partial(_pair_blocks, pairs, method, record.threshold.bound_level)
            sections.append(Section(f"{TITLES[method]} between regions: {contrast}", show))
    thresholds = threshold_methods((m.inference for m in record.maps.values()), record.threshold)
    return replace(
        standard_chapter(STEP, result.saved, place),
        sections=sections,
        methods=paragraph([pooled_methods([result.saved]), thresholds]),
        notices=[*record.notices, *blocks.left_out(len(tested))],
    )


def _map(result: SavedResult, about: MapRecord, place: OnPage) -> Iterator[Block]:
    assert about.inference is not None
    record, saved = result.record, result.saved
    template = parse_entities(words.file_name(record.runs[0].bold)).get("space")
    scene = place.scene() or Scene(result.space, None, template)
    z = saved.values(contrast_stem(record.prefix, about.label, "z"), scene.space)
    yield from blocks.thresholded_blocks(saved, scene, about.inference, z, map_title(about))


def matrix_plot(pairs: pd.DataFrame, method: str, alpha: float, name: str = "matrix") -> Plot:
    """`pairs` has region, other and effect; and p_fwe, if they were tested."""
    square, marked = partial(as_matrix, pairs, is_directed=method == "ppi"), None
    caption = "Each row is a seed, and each column the mean of its map in a region. "
    caption = caption if method == "ppi" else ""
    if "p_fwe" in pairs and pairs["p_fwe"].notna().any():
        marked = square(pairs["p_fwe"]) <= alpha
        caption += f"A dot marks family-wise p ≤ {alpha:g}."
    draw = partial(plot_matrix, square(pairs["effect"]), marked, _EFFECTS[method])
    return Plot(name, caption.strip(), draw)


def _pair_blocks(pairs: pd.DataFrame, method: str, alpha: float) -> Iterator[Block]:
    """One subject's pairs of one contrast. A PPI has tests only between parcels."""
    yield matrix_plot(pairs, method, alpha)
    if "p" in pairs and pairs["p"].notna().any():
        yield Note(outcome(pairs, alpha, "pair"), "lead")
        yield table_of_tests(pairs, "")


def pooled_methods(jobs: Sequence[Saved]) -> str:
    """For one subject or several, without their own thresholds."""
    records = [saved.record(ConnectivityRecord) for saved in jobs]
    record = records[0].model_copy(update={"runs": [run for r in records for run in r.runs]})
    designs = [run for saved in jobs for run in SavedResult(saved).output("designs")["Runs"]]
    sentences = [*data_methods(record), *event_methods(record.model)]
    sentences += nuisance_methods(record, designs, [design["Columns"] for design in designs])
    sentences.append(
        f"Regions for connectivity were {words.plain_name(record.regions)}, averaged without "
        "smoothing."
    )
    if record.seeds:
        sentences.append(f"Maps were made from {joined(record.seeds)} to all other locations.")
    if excess := [round(factor, 2) for one in records for factor in one.excess]:
        sentences += _ppi(record, excess)
    if counts := [n for one in records for n in (one.trials or {}).values()]:
        sentences += _series(record, counts)
    return paragraph([*sentences, *starmap(words.contrast_sentence, record.expressions.items())])


def _ppi(record: ConnectivityRecord, excess: Sequence[float]) -> Iterator[str]:
    yield (
        "In a generalised psychophysiological interaction (McLaren et al., 2012), the task model "
        "was joined by a flexible basis for departures from the response; by the seed's series, "
        "cleared of all these, with its temporal derivative; and by its interaction with each "
        "condition."
    )
    yield _INTERACTIONS[record.options.interaction]
    yield NOISE[record.model.noise]
    if max(excess) > 1:
        yield (
            f"Variances were multiplied by up to {max(excess):g}, the excess that the seed's "
            "interactions with random time courses showed."
        )
    yield "Runs were combined by their precision."
    unit = signal_unit(record.unit)
    yield f"Effects are changes in the slope on the seed, with both series in {unit}."


def _series(record: ConnectivityRecord, counts: Sequence[int]) -> Iterator[str]:
    yield (
        "For beta series (Rissman et al., 2004), each trial's response was estimated with a single "
        f"curve by {_ESTIMATORS[record.options.estimates]}."
    )
    if record.options.trials:
        yield f"The trials were the events of {joined(record.options.trials, 30)}."
    yield (
        "The estimates were cleared of each condition's mean in each run, and of what departures "
        f"from the response would add, and correlated within conditions ({span(counts)} trials). "
        "Correlations were Fisher-transformed and corrected for bias, and their variances allowed "
        "for dependence between trials and for heavy tails."
    )
