"""The parts of a page that show one thresholded contrast, at any level."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.errors import counted
from glmfmri.glm.units import current_wording
from glmfmri.inference.options import ThresholdOptions
from glmfmri.notices import Notice
from glmfmri.report import words
from glmfmri.report.blocks import map_blocks
from glmfmri.report.brains import Scene
from glmfmri.report.colours import Overlay
from glmfmri.report.page import Block, Note, Section
from glmfmri.results.provenance import Input
from glmfmri.results.saved import Saved
from glmfmri.table import BLANK, Column, Table, decimals, p_value
from glmfmri.thresholds.record import TEXT_COLUMNS, InferenceRecord, search_volume

MOST_MAPS = 20
"""Of one job, which keeps a page quick to draw and to open."""

_MOST_CLUSTERS = 15
_AXES = ["x_mm", "y_mm", "z_mm"]
_OF_CLUSTER = ["cluster", "size", "volume_mm3", "area_mm2", "min_active_share"]
_OF_PLACE = ["region", "structure", "parcel", "hemisphere", "vertex", *_AXES, "i", "j", "k"]
_OF_PEAK = [*_OF_PLACE, "effect", "t", "F", "z"]
_P_VALUES = ["p_uncorrected", "p_fwe", "p_corrected", "q"]
_COLUMNS = {
    "cluster": decimals("Cluster", 0),
    "volume_mm3": decimals("Volume (mm³)", 0),
    "area_mm2": decimals("Area (mm²)", 0),
    "min_active_share": Column("Active, at least", lambda share: f"{np.floor(100 * share):.0f}%"),
    "make_up": Column("Make-up"),
    **{statistic: decimals(f"Peak {statistic}", 2) for statistic in "tFz"},
    "p_uncorrected": Column("Peak p, uncorrected", p_value),
}


def thresholded_blocks(
    saved: Saved,
    scene: Scene,
    inference: InferenceRecord,
    z: np.ndarray | None,
    tested: str = "",
    expression: str = "",
    mask: Input = None,
    per: str = "",
) -> Iterator[Block]:
    """The outcome, the map and its tables. `z` is the map before the threshold, if it is known.

    `tested` says in words what the map shows, and `expression` is what its sign is that of. Both
    default to those of the map's sidecar. `mask` is the one within which it was corrected.
    `per` follows the unit of a slope.
    """
    files, noun = inference.files, scene.space.noun
    kept = scene.space.to_columns(saved.path(files["z"]))
    survives = np.nan_to_num(kept) != 0
    if inference.size_test:  # the contrast's own z is that of another test
        z = None
    about, signs, unit = _legend(saved, inference, tested, expression)
    unit = unit and f"Effects are in {current_wording(unit)}{per}."
    where = f"Threshold: {inference.label}, over {search_volume(inference, noun, mask)}."
    yield Note(outcome(inference, noun), "lead")
    if inference.tested and (z is not None or survives.any()):
        values = np.where(survives, kept, np.nan if z is None else z)
        caption = f"The z of {about}. {signs.format('Warm colours', 'cool ones')} {where}"
        overlay = Overlay(values, "z", survives, inference.cutoff)
        yield from map_blocks(scene, overlay, "map", caption)
    if inference.clusters:
        signs = signs.format("Positive values", "negative ones") if "mean" in signs else ""
        caption = words.paragraph([f"Clusters of {about}.", signs, unit, scene.of_space, where])
        yield _clusters(saved, inference, noun, scene.volume is not None, caption)
        if inference.atlas:
            yield from _anatomy(saved, inference, noun, about)


def _legend(
    saved: Saved, inference: InferenceRecord, tested: str, expression: str
) -> tuple[str, str, str]:
    """What a map is of; a sentence on its signs, with {} for each sign's look; and its unit."""
    sidecar = saved.json(f"{inference.files['z'].rpartition('_')[0]}_thresholded.json")
    written = sidecar.get("Expression") or sidecar["Contrast"]
    effect = f"{inference.start}_stat-effect_statmap.json"
    unit = saved.has(effect) and saved.json(effect).get("Units")
    positive, negative = (
        side.replace("{", "{{").replace("}", "}}") for side in words.sides(expression or written)
    )
    signs = f"{{}} mean {positive}, and {{}} {negative}."
    if sidecar["Test"] == "F" or inference.size_test == "within":
        signs = "{} give the strength of the evidence, which has no direction."
    tested = tested or words.defined(sidecar["Contrast"], written)
    return tested, signs, unit if unit and sidecar["Test"] == "t" else ""


def _anatomy(saved: Saved, inference: InferenceRecord, noun: str, about: str) -> Iterator[Table]:
    clusters = saved.table(inference.files["clusters"], TEXT_COLUMNS).head(_MOST_CLUSTERS)
    caption = f"For {about}, each cluster's regions in {words.plain_name(inference.atlas or '')}."
    yield Table(clusters[["cluster", "make_up"]], caption, _COLUMNS)
    shares = saved.table(inference.files["shares"], TEXT_COLUMNS).query("min_active_share > 0")
    if len(shares):
        caption = (
            f"For {about}, the regions most surely active. {inference.files['shares']} has all."
        )
        columns = _COLUMNS | {"voxels": Column(noun.capitalize())}
        yield Table(shares.nlargest(_MOST_CLUSTERS, "min_active_share"), caption, columns)


def conjunction_sections(
    saved: Saved, scene: Scene, conjunctions: Mapping[str, InferenceRecord]
) -> list[Section]:
    """A section for each conjunction, by its name, whose maps lie in the `scene`."""

    def show(joint: InferenceRecord) -> Iterator[Block]:
        yield Note(f"Where each of {words.joined(joint.conjunction_of)} has an effect.")
        z = saved.values(f"{joint.start}_stat-z_statmap", scene.space)
        yield from thresholded_blocks(saved, scene, joint, z)

    return [Section(f"Conjunction: {k}", partial(show, one)) for k, one in conjunctions.items()]


def outcome(inference: InferenceRecord, noun: str) -> str:
    tested, surviving = inference.tested, inference.surviving
    if not surviving:
        return f"None of the {tested:,} {noun} tested survives."
    clusters = f", in {counted(n, 'cluster')}" if (n := inference.clusters) else ""
    cutoff = "" if inference.cutoff is None else f", at a cutoff of z = {inference.cutoff:.2f}"
    verb = "survives" if surviving == 1 else "survive"
    return f"{surviving:,} of {tested:,} {noun} {verb}{clusters}{cutoff}."


def left_out(total: int) -> list[str]:
    """The notice, if any, of a job that has more maps than a page draws."""
    notice = (
        f"Only the first {MOST_MAPS} of {total} maps are drawn. All are saved, and "
        "glmfmri.report.plot_map draws any of them."
    )
    return [Notice("maps_not_drawn", notice)] if total > MOST_MAPS else []


def meshes_of(options: ThresholdOptions) -> tuple[Path, ...]:
    """The meshes that a job was given, if all are still there."""
    meshes = tuple(map(Path, options.mesh))
    return meshes if all(mesh.is_file() for mesh in meshes) else ()


def _peak_rows(saved: Saved, inference: InferenceRecord) -> pd.DataFrame:
    """A row for each peak, with its cluster's values. The first release saved no sub-peaks."""
    files, text = inference.files, TEXT_COLUMNS
    clusters = saved.table(files["clusters"], text=text).head(_MOST_CLUSTERS)
    if "peaks" not in files:
        table = clusters.rename(columns=lambda name: name.removeprefix("peak_")).assign(peak=1)
    else:
        peaks = saved.table(files["peaks"], text=text).drop(columns="size")
        table = clusters.filter(_OF_CLUSTER).merge(peaks, on="cluster")
    if inference.scheme is not None:
        table = table.rename(columns={"p_corrected": "p_fwe"})
    elif inference.method == "fdr":
        table = table.rename(columns={"p_corrected": "q"})
    repeated = ["p_uncorrected"] if {"p_fwe", "p_corrected", "q"} & set(table) else []
    repeated += ["hemisphere"] if "structure" in table else []
    return table.drop(columns=repeated, errors="ignore").dropna(axis="columns", how="all")


def _clusters(
    saved: Saved, inference: InferenceRecord, noun: str, has_viewer: bool, caption: str
) -> Table:
    """The table of clusters and peaks. With a viewer, its rows point to their places."""
    table = _peak_rows(saved, inference)
    shown = table.filter([*_OF_CLUSTER, *_OF_PEAK, *_P_VALUES])
    of_cluster = shown.filter(_OF_CLUSTER).astype(object)
    shown = shown.assign(**of_cluster.where(table["peak"] == 1, BLANK, axis="index"))
    places: Sequence[Sequence[float] | None] = ()
    caption += " Each has its local maxima, the highest first."
    if (total := inference.clusters or 0) > _MOST_CLUSTERS:
        name = inference.files["clusters"]
        caption += f" These are the {_MOST_CLUSTERS} highest of {total:,}. {name} has all."
    if has_viewer and "x_mm" in table:
        are_voxels = table.reindex(columns=["vertex"])["vertex"].isna()
        located = zip(table[_AXES].to_numpy().tolist(), are_voxels, strict=True)
        places = [mm if is_voxel else None for mm, is_voxel in located]
    columns = _COLUMNS | {"size": decimals(noun.capitalize(), 0)}
    return Table(shown, caption, columns, places=places)
