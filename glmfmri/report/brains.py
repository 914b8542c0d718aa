"""Figures of maps, on whatever their space lets us draw them on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from glmfmri.errors import InputError
from glmfmri.io.entities import parse_entities
from glmfmri.io.grayordinates import Grayordinates
from glmfmri.io.meshes import mesh_for
from glmfmri.io.series import open_stack
from glmfmri.io.space import Space
from glmfmri.report import template
from glmfmri.report.colours import Overlay, Scale
from glmfmri.report.cuts import Wanted, chosen_cuts, cuts_along, default_cuts
from glmfmri.report.fonts import lend_fonts
from glmfmri.report.rows import ROW_WIDTH, Row, glass_row, slice_row, surface_row
from glmfmri.report.style import (
    GREY,
    ORANGE,
    WIDTH,
    add_keys,
    label_axes,
    new_figure,
    place,
)
from glmfmri.report.surfaces import SurfaceView, surface_views
from glmfmri.report.volumes import Volume, as_grey, make_volume, with_anatomy

_SLICES = 7
_MOST_IN_ROW = 8
_BAR_ROOM = 0.45
_LEFT_OUT = "#9fd0f0"
_OF_REGION, _OF_SURVIVORS = "#008837", "#000000"
_SURFACE_VIEWS = {"lateral": "lateral", "medial": "medial", "ventral": "from below"}
_BACKGROUNDS = {
    "template": "Slices are over the MNI152 template.",
    "mean": "Slices are over the mean image, within the mask.",
    "own": "Slices are over the subject's own anatomy.",
    "mask": "Slices are over the mask.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """A space and what is known of its anatomy. `name` is its BIDS label, if it has one."""

    space: Space
    mean: np.ndarray | None = None
    name: str | None = None
    meshes: tuple[Path, ...] = ()
    anatomy: Any = None
    """An image on any grid that slices are drawn over, in place of the mean or the template."""

    @cached_property
    def volume(self) -> Volume | None:
        parts = [part for part in self.space.anatomy if part.grid and len(part.columns)]
        if not parts or (grid := parts[0].grid) is None:
            return None
        columns = np.full(np.prod(grid.shape), -1, np.int32)
        for part in parts:
            columns[part.places] = part.columns
        # The voxels that go with standard surfaces are in MNI space.
        name = "MNI152" if (self.name or "").startswith(("fsLR", "fsaverage")) else self.name
        volume = make_volume(grid, columns.reshape(grid.shape, order="F"), self.mean, name)
        # With a mean image to fall back on, an anatomy that cannot be read must not cost the map.
        with suppress(*(() if self.mean is None else (InputError,))):
            return volume if self.anatomy is None else with_anatomy(volume, self.anatomy)
        return volume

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
    def view_names(self) -> list[str]:
        """The views that can be asked for."""
        names = [name for name in _SURFACE_VIEWS if self.views_named([name])]
        if (volume := self.volume) is None:
            return names
        if volume.kind == "template" and len(volume.planes) == 3:
            names.append("glass")
        return names + ["xyz"[axis] for axis in volume.planes]

    def views_named(self, names: Sequence[str]) -> list[SurfaceView]:
        endings = tuple(ending for name, ending in _SURFACE_VIEWS.items() if name in names)
        return [view for view in self.views if view.name.endswith(endings)]

    @property
    def is_unplaced(self) -> bool:
        """Whether some columns are in neither a volume nor a mesh."""
        return not (self.views or (self.volume and all(part.grid for part in self.space.anatomy)))

    def volume_for(self, overlay: Overlay) -> Volume | None:
        """The volume to slice, or None if a surface is drawn and no voxel survives."""
        if self.volume and self.views and overlay.is_thresholded:
            return self.volume if np.isfinite(self.volume.fill(overlay.shown)).any() else None
        return self.volume

    def caption_for(self, overlay: Overlay) -> str:
        if self.volume and not self.volume_for(overlay):
            return f"{self._of_surface} {self.of_space} Nothing survives below the cortex."
        return self.caption

    @property
    def of_space(self) -> str:
        """A sentence that names the space, as far as it is known."""
        if self.name:
            return f"The space is {self.name}."
        if self.volume and self.volume.kind == "template":
            return "No file names the space, but the voxels fit MNI152."
        return "No file names the space."

    @property
    def _of_surface(self) -> str:
        is_partial = any((np.isfinite(v.light) & (v.columns < 0)).any() for v in self.views)
        return "Surface views; lilac is outside the mask." if is_partial else "Surface views."

    @property
    def caption(self) -> str:
        """Sentences that say what the map is drawn on, and what is unknown about its place."""
        words, grid = [self._of_surface] if self.views else [], self.space.grid
        if volume := self.volume:
            words.append(_BACKGROUNDS["own" if volume.is_own else volume.kind])
            if volume.is_oblique:
                words.append("They are oblique, and labelled by their centres.")
        words.append(self.of_space)
        if grid and not grid.is_oriented:
            words.append("The header has no orientation, so left and right are unknown.")
        if self.is_unplaced and self.space.surfaces:
            words.append("No mesh is known, so values are plotted in the file's order.")
        return " ".join(words)


@dataclass(frozen=True, eq=False)
class Framing:
    """What a figure shows of its scene. With no `views` it shows the usual ones."""

    views: Sequence[str] = ()
    cuts: Wanted = field(default_factory=dict)
    outlines: Sequence[np.ndarray] = ()
    """A mask of the columns for each region."""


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
        cutoffs = [side.cutoff for side in (first, second) if side.cutoff is not None]
        survives = np.append(first.survives, second.survives)
        overlay = replace(overlay, survives=survives, cutoff=min(cutoffs, default=None))
    elif first.survives is not second.survives:
        raise InputError("One hemisphere is thresholded and the other is not. Give two of a kind.")
    return _joined_scene(left, right), overlay


@lru_cache(maxsize=1)  # a job's contrasts share its views, which are slow to make
def _joined_scene(left: Scene, right: Scene) -> Scene:
    """One scene whose columns are those of the left hemisphere, and then of the right."""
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


def draw_map(
    scene: Scene,
    overlay: Overlay,
    framing: Framing | None = None,
    into: Axes | None = None,
    glass: bool = True,
) -> Figure:
    """A new figure, or that of the axes to draw `into`."""
    framing, colours, rows = framing or Framing(), overlay.colours(), []
    outlines = [(inside, _OF_REGION) for inside in framing.outlines]
    if overlay.is_faint and overlay.survives is not None:
        outlines.append((overlay.survives, _OF_SURVIVORS))
    if views := scene.views_named(framing.views) if framing.views else scene.views:
        rows.append(surface_row(views, colours[:-1], outlines))
    if scene.is_unplaced and not framing.views:
        rows.append(Row(1.9, partial(_draw_columns, scene.space, overlay), 0.5))
    if volume := scene.volume if framing.views else scene.volume_for(overlay):
        values = volume.fill(overlay.shown)
        edges = [(volume.fill(inside) > 0, colour) for inside, colour in outlines]
        # Beside a surface, a glass brain of the voxels alone would look like the whole result.
        if glass and "glass" in (framing.views or (() if scene.views else scene.view_names)):
            rows.append(glass_row(volume, values, overlay.bar, edges))
        strength = np.zeros(volume.shape) if overlay.is_count else values
        choose = partial(chosen_cuts, wanted=framing.cuts) if framing.views else default_cuts
        if cuts := choose(volume, strength, overlay.is_thresholded):
            parts = np.array_split(cuts, -(-len(cuts) // _MOST_IN_ROW))
            rows += [slice_row(volume, part.tolist(), colours, edges) for part in parts]
    return _stack(rows, overlay.bar, into)


def draw_coverage(scene: Scene, mean: np.ndarray, tested: np.ndarray) -> Figure:
    """One run's mean image within the mask, and what the analysis lacks."""
    volume = scene.volume
    assert volume is not None
    colours = np.ones((len(mean) + 2, 4))  # the last two are for voxels outside the mask
    colours[:-2, :3] = as_grey(mean)[:, None] / 255
    colours[np.flatnonzero(~tested)] = to_rgba(ORANGE)
    colours[-2] = to_rgba(_LEFT_OUT)
    # With a surface, the voxels are not meant to cover the brain.
    if has_template := volume.kind == "template" and not scene.space.surfaces:
        brain = volume.background[tuple(slice(k // 2, None, k) for k in volume.zoom)] < 255
        volume = replace(volume, columns=np.where(brain & (volume.columns < 0), -2, volume.columns))
    cuts = [(axis, volume.shape[axis] * 2 // 5) for axis in volume.planes[:-1]]
    cuts += cuts_along(volume, volume.planes[-1], np.zeros(volume.shape), _SLICES - len(cuts))
    figure = _stack([slice_row(volume, cuts, colours, ())])
    keys = {"Analysed: this run's mean image": "#999999", "In the mask, but not tested": ORANGE}
    keys |= {"Template brain outside the mask": _LEFT_OUT} if has_template else {}
    return add_keys(figure, {k: Patch(color=colour) for k, colour in keys.items()}, "lower center")


def _stack(rows: Sequence[Row], bar: Scale | None = None, into: Axes | None = None) -> Figure:
    """The rows from the top down, over any colour bar."""
    top = (_BAR_ROOM if bar else 0.15) + sum(row.height + row.room_below for row in rows)
    size = np.array([WIDTH, top + 0.2] * 2)
    figure = new_figure(*size[:2]) if into is None else cast(Figure, into.figure.figure)

    def axes_at(*inches: float) -> Axes:
        if into is None:
            return place(figure, *inches)
        into.set_axis_off()
        return into.inset_axes(tuple(inches / size))

    for height, draw, below in rows:
        draw(axes_at(0.1, top - height, ROW_WIDTH, height))
        top -= height + below
    if bar:
        bar.draw_bar(axes_at(WIDTH / 2 - 2, 0.27, 4, 0.12))
    if into is not None:
        lend_fonts(figure)
    return figure


def _draw_columns(space: Space, overlay: Overlay, axes: Axes) -> None:
    box = axes.get_position()
    axes.set_position((0.07, box.y0, 0.91, box.height))
    size, seen = (2 if space.n_columns > 500 else 5), np.isfinite(overlay.shown)
    axes.plot(space.voxels, overlay.values, ".", markersize=size, color="#c4c8ce", zorder=0)
    colours = overlay.colours()[:-1][seen]
    axes.scatter(space.voxels[seen], overlay.shown[seen], size**2, colours, linewidths=0)
    axes.axhline(0, color=GREY, linewidth=0.6)
    label_axes(axes, f"{space.noun.capitalize()}, in order from 0", overlay.label.partition("(")[0])
