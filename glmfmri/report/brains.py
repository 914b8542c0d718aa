"""Figures of maps, on whatever their space lets us draw them on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from glmfmri.errors import InputError
from glmfmri.glm import Contrast
from glmfmri.io.entities import parse_entities
from glmfmri.io.grayordinates import Grayordinates
from glmfmri.io.meshes import MeshFiles, mesh_for, mesh_paths
from glmfmri.io.series import open_stack
from glmfmri.io.space import Space
from glmfmri.report import slices, template
from glmfmri.report.colours import Overlay, Scale
from glmfmri.report.style import FONT, GREY, ORANGE, WIDTH, label_axes, literal, new_figure, place
from glmfmri.report.surfaces import SurfaceView, surface_views
from glmfmri.report.volumes import Volume, as_grey, make_volume

_SLICES = 7
_TALLEST = 2.6
_BAR_ROOM = 0.45
_LEFT_OUT = "#9fd0f0"
_BACKGROUNDS = {
    "template": "Slices are over the MNI152 template.",
    "mean": "Slices are over the mean image, within the mask.",
    "mask": "Slices are over the mask.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """A space and what is known of its anatomy. `name` is its BIDS label, if it has one."""

    space: Space
    mean: np.ndarray | None = None
    name: str | None = None
    meshes: tuple[Path, ...] = ()

    @cached_property
    def volume(self) -> Volume | None:
        parts = [part for part in self.space.structures if part.grid and len(part.columns)]
        if not parts or (grid := parts[0].grid) is None:
            return None
        columns = np.full(np.prod(grid.shape), -1, np.int32)
        for part in parts:
            columns[part.places] = part.columns
        # The voxels that go with fsLR surfaces are in MNI space.
        name = "MNI152" if self.name == "fsLR" else self.name
        return make_volume(grid, columns.reshape(grid.shape, order="F"), self.mean, name)

    @cached_property
    def views(self) -> list[SurfaceView]:
        parts, meshes = self.space.surfaces, self.meshes or self.space.meshes
        sizes = {part.n_vertices for part in parts}
        is_fsaverage5 = (self.name or "").startswith("fsaverage")
        if not self.meshes and is_fsaverage5 and sizes == {template.FSAVERAGE5_VERTICES}:
            meshes = template.fsaverage5()
        if not parts or not meshes:
            return []
        mesh_of = self.space.with_meshes(meshes).mesh_of
        return [view for part in parts for view in surface_views(part, mesh_of[part.name])]

    @property
    def is_unplaced(self) -> bool:
        """Whether some columns are in neither a volume nor a mesh."""
        return not self.views and not (
            self.volume and all(part.grid for part in self.space.structures)
        )

    @property
    def caption(self) -> str:
        is_partial = any((np.isfinite(v.light) & (v.columns < 0)).any() for v in self.views)
        words = [f"Surface views{'; lilac is outside the mask' * is_partial}."] * bool(self.views)
        words += [_BACKGROUNDS[self.volume.kind]] if self.volume else []
        grid = self.space.grid
        if self.volume and self.volume.kind == "template" and self.name is None:
            words.append("No file names the space, but the voxels fit that template.")
        if grid and not grid.is_oriented:
            words.append("The header has no orientation, so left and right are unknown.")
        if self.is_unplaced and any(part.n_vertices for part in self.space.structures):
            words.append("No mesh is known, so values are plotted in the file's order.")
        return " ".join(words)


def plot_map(
    result: Any, *, background: Any = None, mesh: MeshFiles = (), label: str | None = None
) -> Figure:
    """The report's figure of a result of `threshold`, of a contrast's z, or of an image.

    A list of two hemispheres' results is drawn as one figure. Outside template space a volume is
    drawn over `background`, an image on the same grid. A surface that was not fitted with a mesh
    needs its `mesh`, or one for each hemisphere. `label` names the colour bar.
    """
    results = result if isinstance(result, list | tuple) else [result]
    scene, overlay = both_hemispheres([_drawable(one, label) for one in results])
    space = scene.space
    mean = None if background is None else np.atleast_2d(space.to_columns(background)).mean(axis=0)
    return draw_map(Scene(space, mean, scene.name, mesh_paths(mesh)), overlay)


def _drawable(result: Any, label: str | None) -> tuple[Scene, Overlay]:
    if isinstance(result, Contrast) or hasattr(result, "survives"):
        survives, cutoff = getattr(result, "survives", None), getattr(result, "cutoff", None)
        overlay = Overlay(result.z, literal(label or "z", 60), survives, cutoff)
        return Scene(cast(Space, result.space)), overlay
    space, values = read_map(result)
    is_path = isinstance(result, str | os.PathLike)
    name = parse_entities(Path(result).name).get("space") if is_path else None
    return Scene(space, name=name), Overlay(values, literal(label or "Value", 60))


def both_hemispheres(maps: Sequence[tuple[Scene, Overlay]]) -> tuple[Scene, Overlay]:
    """The maps of the left and the right surface as one, on one colour scale."""
    if len(maps) == 1:
        return maps[0]
    names = [getattr(scene.space.layout, "structure", None) for scene, _ in maps]
    if sorted(map(str, names)) != ["CortexLeft", "CortexRight"]:
        raise InputError(
            "Only the maps of a left and a right surface can share a figure. Draw each of these "
            "on its own."
        )
    (left, first), (right, second) = maps if names[0] == "CortexLeft" else maps[::-1]
    overlay = replace(first, values=np.append(first.values, second.values))
    if first.survives is not None and second.survives is not None:
        cutoffs = [each.cutoff for each in (first, second) if each.cutoff is not None]
        survives = np.append(first.survives, second.survives)
        overlay = replace(overlay, survives=survives, cutoff=min(cutoffs, default=None))
    elif first.survives is not second.survives:
        raise InputError("One hemisphere is thresholded and the other is not. Give two of a kind.")
    return _joined_scene(left, right), overlay


@lru_cache(maxsize=1)  # a job's contrasts share its views, which are slow to make
def _joined_scene(left: Scene, right: Scene) -> Scene:
    parts, meshes = [], []
    for scene, start in (left, 0), (right, left.space.mask.size):
        (part,), vertices = scene.space.structures, np.arange(scene.space.mask.size)
        parts.append(replace(part, columns=start + vertices, places=vertices))
        if known := scene.meshes or scene.space.meshes:
            meshes.append(mesh_for(part, [part], known))
    space = Space(
        np.append(left.space.mask, right.space.mask),
        Grayordinates(tuple(parts), is_dense=True, xml=b""),  # it is only drawn, and never saved
        tuple(meshes) if len(meshes) == 2 else (),
    )
    return Scene(space, name=left.name)


def scene_of(path: Path, known: Scene | None) -> tuple[Scene, np.ndarray]:
    """A saved map's values, in the `known` scene if that holds them all, or else in their own."""
    space, values = read_map(path)
    layout = known.space.layout if known else None
    if known and layout and layout.matches(space.layout) and known.space.mask[space.mask].all():
        return known, known.space.to_columns(path)
    return Scene(space, name=parse_entities(path.name).get("space")), values


def read_map(source: Any) -> tuple[Space, np.ndarray]:
    """Wherever one map has values, and those values."""
    stack = open_stack(source, "map")
    if stack.n_volumes != 1:
        raise InputError(f"{stack.name} holds {stack.n_volumes} maps. Give one of them.")
    values = stack.scaled()[0]
    if not np.isfinite(values).any():
        raise InputError(f"{stack.name} has no finite value, so there is nothing to draw.")
    space = Space(np.isfinite(values).reshape(stack.shape, order="F"), stack.layout)
    return space, values[space.voxels]


def draw_map(scene: Scene, overlay: Overlay, glass: bool = True) -> Figure:
    scale, shown, volume, rows = overlay.scale, overlay.shown, scene.volume, []
    if scene.views:
        colours = scale.colours(shown)
        pixels = np.array([view.light.shape for view in scene.views])
        height = min(2.2, (WIDTH - 0.6) * pixels[:, 0].max() / pixels[:, 1].sum())
        rows.append((height, 0.35, lambda axes: _draw_views(axes, scene.views, colours)))
    if scene.is_unplaced:
        rows.append((1.9, 0.5, lambda axes: _draw_columns(axes, scene.space, overlay, scale)))
    if volume is not None:
        values = volume.fill(shown)
        if glass and volume.kind == "template" and len(volume.planes) == 3:
            height = (WIDTH - 0.2) * slices.GLASS_SHAPE[1] / slices.GLASS_SHAPE[0]
            rows.append((height, 0.4, lambda axes: slices.draw_glass(axes, volume, values, scale)))
        cuts = slices.informative_cuts(volume, values * (not overlay.is_count), _SLICES)
        rows.append(_slice_row(volume, cuts, lambda *cut: scale.colours(_take(values, *cut))))
    figure = _stack(rows)
    scale.draw_bar(place(figure, WIDTH / 2 - 1.5, 0.27, 3, 0.12))
    return figure


def draw_coverage(scene: Scene, mean: np.ndarray, tested: np.ndarray) -> Figure:
    """One run's mean image within the mask, and what the analysis lacks."""
    volume = scene.volume
    assert volume is not None
    colours = np.ones((len(mean) + 1, 4))
    colours[:-1, :3] = as_grey(mean)[:, None] / 255
    colours[np.flatnonzero(~tested)] = to_rgba(ORANGE)
    colours[-1] = to_rgba(_LEFT_OUT)
    brain = volume.background[tuple(slice(k // 2, None, k) for k in volume.zoom)] < 255

    def of_slice(axis: int, index: int) -> np.ndarray:
        columns = volume.columns.take(index, axis)
        return np.where(((columns >= 0) | brain.take(index, axis))[..., None], colours[columns], 1)

    cuts = [(axis, volume.shape[axis] * 2 // 5) for axis in volume.planes[:-1]]
    cuts += slices.informative_cuts(volume, np.zeros(volume.shape), _SLICES - len(cuts))
    figure = _stack([_slice_row(volume, cuts, of_slice, 1.5)], 0.25)
    keys = {"#999999": "Analysed: this run's mean image", ORANGE: "In the mask, but not tested"}
    keys |= {_LEFT_OUT: "Template brain outside the mask"} if volume.kind == "template" else {}
    patches = [Patch(color=colour, label=words) for colour, words in keys.items()]
    figure.legend(handles=patches, loc="lower center", ncols=3, frameon=False, fontsize=FONT - 1)
    return figure


def _take(values: np.ndarray, axis: int, index: int) -> np.ndarray:
    return values.take(index, axis)


def _slice_row(
    volume: Volume, cuts: list[slices.Cut], colours: Any, tallest: float = _TALLEST
) -> tuple[float, float, Any]:
    width, height = slices.row_shape(volume, cuts)
    inches = min((WIDTH - 0.2) * height / width, tallest)
    return inches, 0.3, lambda axes: slices.draw_slices(axes, volume, cuts, colours)


def _stack(rows: list[tuple[float, float, Any]], bottom: float = _BAR_ROOM) -> Figure:
    """Each row has a height, the room that it needs below it, and a function that draws it."""
    top = bottom + sum(height + below for height, below, _ in rows)
    figure = new_figure(WIDTH, top + 0.2)
    for height, below, draw in rows:
        draw(place(figure, 0.1, top - height, WIDTH - 0.2, height))
        top -= height + below
    return figure


def _draw_views(axes: Axes, views: list[SurfaceView], colours: np.ndarray) -> None:
    left, tallest = 0, max(len(view.light) for view in views)
    for view in views:
        height, width = view.light.shape
        bottom = (tallest - height) / 2
        axes.imshow(view.paint(colours), extent=(left, left + width, bottom, bottom + height))
        axes.text(left + width / 2, -10, view.name, ha="center", va="top", fontsize=FONT - 1)
        left += width + 30
    axes.set(xlim=(0, left - 30), ylim=(0, tallest))
    axes.set_axis_off()


def _draw_columns(axes: Axes, space: Space, overlay: Overlay, scale: Scale) -> None:
    box = axes.get_position()
    axes.set_position((0.07, box.y0, 0.91, box.height))
    size, seen = (2 if space.n_columns > 500 else 5), np.isfinite(overlay.shown)
    axes.plot(space.voxels, overlay.values, ".", markersize=size, color="#c4c8ce", zorder=0)
    colours = scale.colours(overlay.shown[seen])
    axes.scatter(space.voxels[seen], overlay.shown[seen], size**2, colours, linewidths=0)
    axes.axhline(0, color=GREY, linewidth=0.6)
    label_axes(axes, f"{space.noun.capitalize()}, in order from 0", overlay.label.partition("(")[0])
