"""The parts of a page that show one thresholded contrast, at any level."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from glmfmri.analyses.threshold.record import InferenceRecord
from glmfmri.inference.options import ThresholdOptions
from glmfmri.notices import Notice
from glmfmri.report import words
from glmfmri.report.brains import Scene, draw_map
from glmfmri.report.colours import Overlay
from glmfmri.report.page import Block, Note, Plot, Table, Viewer
from glmfmri.results.saved import Saved

MOST_MAPS = 20
"""Of one job, which keeps a page quick to draw and to open."""

_MOST_CLUSTERS = 15
_AXES = ["x_mm", "y_mm", "z_mm"]
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "cluster": ("Cluster", words.number),
    "structure": ("Structure", str),
    "parcel": ("Parcel", str),
    "vertex": ("Vertex", lambda vertex: words.number(vertex).replace(",", "")),
    "x_mm": ("x (mm)", words.number),
    "y_mm": ("y (mm)", words.number),
    "z_mm": ("z (mm)", words.number),
    "i": ("Voxel i", words.number),
    "j": ("Voxel j", words.number),
    "k": ("Voxel k", words.number),
    "peak_t": ("Peak t", partial(words.number, digits=2)),
    "peak_F": ("Peak F", partial(words.number, digits=2)),
    "peak_z": ("Peak z", partial(words.number, digits=2)),
    "peak_p_uncorrected": ("Peak p, uncorrected", words.p_value),
    "mass": ("Mass", partial(words.number, digits=1)),
    "p_fwe": ("Family-wise p", words.p_value),
    "size": ("Size", words.number),
    "volume_mm3": ("Volume (mm³)", words.number),
    "area_mm2": ("Area (mm²)", words.number),
}


def map_blocks(scene: Scene, overlay: Overlay, name: str, caption: str = "") -> Iterator[Block]:
    yield Plot(name, f"{caption} {scene.caption}".strip(), partial(draw_map, scene, overlay))
    if scene.volume is not None:
        yield Viewer(scene.volume, overlay)


def thresholded_blocks(
    saved: Saved, scene: Scene, inference: InferenceRecord, z: np.ndarray | None
) -> Iterator[Block]:
    """`z` is the map before the threshold, if it is known."""
    files, noun = inference.files, scene.space.noun
    kept = scene.space.to_columns(saved.path(files["z"]))
    survives = np.nan_to_num(kept) != 0
    yield Note(outcome(inference, noun), "lead")
    if inference.tested and (z is not None or survives.any()):
        values = np.where(survives, kept, np.nan if z is None else z)
        caption = "" if survives.any() else "Not thresholded, and shown only as a check."
        overlay = Overlay(values, "z", survives, inference.cutoff)
        yield from map_blocks(scene, overlay, "map", caption)
    if inference.clusters:
        yield _clusters(saved, files["clusters"], noun, scene.volume is not None)


def outcome(inference: InferenceRecord, noun: str) -> str:
    tested, surviving, label = inference.tested, inference.surviving, inference.label
    if not surviving:
        return f"None of the {tested:,} {noun} tested survives. Threshold: {label}."
    clusters = f", in {words.count(n, 'cluster')}" if (n := inference.clusters) else ""
    cutoff = "" if inference.cutoff is None else f" (cutoff at z = {inference.cutoff:.2f})"
    verb = "survives" if surviving == 1 else "survive"
    return f"{surviving:,} of {tested:,} {noun} {verb}{clusters}. Threshold: {label}{cutoff}."


def counts(inference: InferenceRecord | None) -> list[str]:
    """The cells under "Surviving" and "Clusters"."""
    if inference is None:
        return [words.NONE, words.NONE]
    return [words.number(inference.surviving), words.number(inference.clusters)]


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


def _clusters(saved: Saved, name: str, noun: str, has_viewer: bool) -> Table:
    whole = saved.table(name, text=("structure", "parcel"))
    table = whole.head(_MOST_CLUSTERS)
    shown = [column for column in _COLUMNS if column in table]
    header = [noun.capitalize() if key == "size" else _COLUMNS[key][0] for key in shown]
    records = table.to_dict("records")
    rows = [[_COLUMNS[key][1](row[key]) for key in shown] for row in records]
    places: Sequence[Sequence[float] | None] = ()
    caption = "Clusters, the highest peak first."
    if len(whole) > len(table):
        caption = f"The {len(table)} highest peaks of {len(whole):,} clusters. {name} has all."
    if has_viewer and "x_mm" in table:
        in_volume = [np.isnan(row.get("vertex", np.nan)) for row in records]
        found = zip(table[_AXES].to_numpy().tolist(), in_volume, strict=True)
        places = [mm if is_voxel else None for mm, is_voxel in found]
        caption += " Choose a row to see it in the viewer."
    return Table(header, rows, caption, places)
