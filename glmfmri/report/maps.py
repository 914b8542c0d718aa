"""`plot_map`: a user's result or image, and choices of how it is to look, as a figure."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from glmfmri import hooks
from glmfmri.display import MapView
from glmfmri.errors import InputError, OptionError, listing, suggestion
from glmfmri.glm import Contrast, Fit
from glmfmri.io.entities import parse_entities
from glmfmri.io.meshes import MeshFiles, mesh_paths
from glmfmri.io.regions import Regions
from glmfmri.io.series import open_stack
from glmfmri.io.space import Space
from glmfmri.paths import user_path
from glmfmri.report.brains import Framing, Scene, both_hemispheres, draw_map, read_map
from glmfmri.report.colours import Overlay
from glmfmri.report.cuts import Wanted
from glmfmri.report.style import literal

Cuts = int | Sequence[float] | Mapping[str, float | Sequence[float]]

_AXES = ("x", "y", "z")
_MOST_CUTS = 24
_SLICES = 7


def plot_map(
    result: Any,
    *,
    stat: Literal["z", "effect"] = "z",
    faint: bool = False,
    views: str | Sequence[str] | None = None,
    cuts: Cuts | None = None,
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    outlines: Any = None,
    axes: Axes | None = None,
    background: Any = None,
    mesh: MeshFiles = (),
    label: str | None = None,
    parcels: Any = None,
) -> Figure:
    """Draw a map on slices, a glass brain or a surface. With no option it is the report's figure.

    Parameters
    ----------
    result
        Any result that has a map, such as a contrast or that of `threshold`; an image or a path;
        or a list of the two hemispheres' results. With `parcels`, a Series or dict of values by
        the parcels' names.
    stat
        What the colours of a contrast or of a thresholded map show.
    faint
        Show the whole of a thresholded map, faintly where it does not survive and with an outline
        where it does.
    views
        Any of "glass", "x", "y" and "z" for a volume, and of "lateral", "medial" and "ventral" for
        a surface.
    cuts
        Positions in mm, as in `{"x": 42, "z": [-18, 10]}`, or a list of them along one view; or the
        most slices for each view. By default slices pass through the clusters and the peak.
    cmap, vmin, vmax
        A matplotlib colour map, and the values at its ends. If values have both signs, `vmin` is
        `-vmax` unless it is given.
    outlines
        `Regions`, or what makes them: a mask, an atlas or a dict. They are drawn within the map's
        mask.
    axes
        Draw in these matplotlib axes, and return their figure.
    background
        An image in the same space and on any grid, such as the subject's T1w, to draw a volume on.
    mesh
        The mesh of a surface that was fitted without one, or one for each hemisphere.
    label
        The name of the colour bar.
    parcels
        Where those parcels lie: a label image, one for each hemisphere, or a file in parcels.

    Examples
    --------
    >>> import nibabel as nib, numpy as np
    >>> image = nib.Nifti1Image(np.random.default_rng(0).normal(size=(9, 9, 9)), np.eye(4))
    >>> figure = plot_map(image, cuts={"z": 4}, label="Effect")
    """
    results = result if isinstance(result, list | tuple) else [result]
    if stat not in ("z", "effect"):
        raise OptionError(f"stat cannot be {stat!r}. Choose 'z' or 'effect'.")
    if parcels is not None or isinstance(result, Mapping | pd.Series):
        results = [*_in_parcels(result, parcels)]
    scene, overlay = both_hemispheres([_drawable(one, stat, faint) for one in results])
    scene = Scene(scene.space, None, scene.name, mesh_paths(mesh), background)
    label, limits = literal(label or overlay.label, 60), (vmin, vmax)
    overlay = replace(overlay, label=label, is_faint=faint, cmap=_colour_map(cmap), limits=limits)
    names = _views(scene, views, cuts)
    framing = Framing(names, _wanted(names, cuts), _outlines(scene, outlines))
    return draw_map(scene, overlay, framing, axes)


def _in_parcels(values: Any, parcels: Any) -> Iterator[MapView]:
    """The map of `values` by name, for each of the images in `parcels`."""
    if parcels is None or not isinstance(values, Mapping | pd.Series):
        raise OptionError("Give a Series or dict of values by name, and their atlas as parcels.")
    by_name = {str(name): value for name, value in values.items()}
    atlas, known, label = Regions(atlas=parcels), list[str](), getattr(values, "name", "")
    if len(by_name) < len(values):
        raise InputError("Some parcels have several values. Choose the rows of one contrast.")
    for stack in (open_stack(image, "atlas") for image in atlas.atlas):
        whole = Space(np.ones(stack.shape, bool), stack.layout)
        placed = (Regions(only=("*",)) if whole.parcels else atlas).on(whole)
        known += map(str, placed.names)
        space = Space(placed.union.reshape(stack.shape), stack.layout)
        yield MapView(space, placed.painted(by_name)[placed.union], str(label or "Value"))
    if unknown := [name for name in by_name if name not in known]:
        raise InputError(f"There is no parcel {listing(unknown)}. {suggestion(unknown[0], known)}")


def _drawable(result: Any, stat: str, faint: bool) -> tuple[Scene, Overlay]:
    """Where a result, folder or image lies, and the values to draw there."""
    if isinstance(result, str | os.PathLike) and user_path(result).is_dir():
        result = hooks.load(result)
    if isinstance(result, Fit):
        raise InputError("A fit has many maps. Give one contrast, as in fit.contrast('a - b').")
    if isinstance(result, Contrast) or hasattr(result, "survives"):
        scene, overlay = Scene(cast(Space, result.space)), _of_test(result, stat)
    elif stat != "z":
        raise OptionError("Only a contrast or a thresholded map has a stat. Leave it out.")
    elif isinstance(result, MapView) or hasattr(result, "_map_view"):
        view = result if isinstance(result, MapView) else result._map_view()
        scene, overlay = Scene(view.space), Overlay(view.values, view.label, view.shown)
    else:
        space, values = read_map(result)
        is_path = isinstance(result, str | os.PathLike)
        name = parse_entities(Path(result).name).get("space") if is_path else None
        scene, overlay = Scene(space, name=name), Overlay(values, "Value")
    if faint and overlay.survives is None:
        raise OptionError("faint needs to know what survives. Give a result of glmfmri.threshold.")
    return scene, overlay


def _of_test(result: Any, stat: str) -> Overlay:
    """`result` is a contrast, or one that has been thresholded."""
    contrast, survives, cutoff, z = result, None, None, result.z
    if not isinstance(result, Contrast):
        member, survives, cutoff = result.member, result.survives, result.cutoff
        contrast = member and member.contrast  # a loaded result has only what survives
        z = np.where(survives, z, member.z if member else np.nan)
    if stat == "z":
        return Overlay(z, "z", survives, cutoff)
    if contrast is None:
        raise OptionError("A loaded threshold has only z. Threshold its contrast again.")
    if contrast.kind != "t" or not np.isfinite(contrast.effect).any():
        raise OptionError("Only a t contrast has one effect to draw. Use stat='z'.")
    effect = np.where(np.isnan(z), np.nan, contrast.effect)
    return Overlay(effect, f"Effect ({contrast.unit})", survives)


def _colour_map(cmap: str | Colormap | None) -> Colormap | None:
    if cmap is None or isinstance(cmap, Colormap):
        return cmap
    if str(cmap) not in colormaps:
        raise OptionError(f"There is no colour map {cmap!r}. {suggestion(str(cmap), colormaps)}")
    return colormaps[cmap]


def _views(scene: Scene, views: str | Sequence[str] | None, cuts: Cuts | None) -> tuple[str, ...]:
    """The views that were asked for, if the scene has them. None stands for its usual ones."""
    if views is None and cuts is None:
        return ()
    if views is None:
        views = list(cuts) if isinstance(cuts, Mapping) else "z"
    names = tuple(dict.fromkeys([views] if isinstance(views, str) else views))
    for name in names or [None]:
        if name not in scene.view_names:
            choices = listing(scene.view_names) if scene.view_names else "none, without a mesh"
            raise OptionError(f"This map has no view {name!r}. It has {choices}.")
    return names


def _wanted(views: Sequence[str], cuts: Cuts | None) -> Wanted:
    """For each axis that is sliced, the number of slices or their positions in mm."""
    sliced = [name for name in views if name in _AXES]
    if cuts is None:
        return {_AXES.index(name): _SLICES if len(sliced) == 1 else 1 for name in sliced}
    if not sliced:
        raise OptionError("cuts need slices. Add 'x', 'y' or 'z' to the views.")
    if isinstance(cuts, int):
        if not 1 <= cuts * len(sliced) <= _MOST_CUTS:
            raise OptionError(f"A figure has 1 to {_MOST_CUTS} slices. List any positions.")
        return {_AXES.index(name): cuts for name in sliced}
    by_view = cuts if isinstance(cuts, Mapping) else {sliced[0]: cuts}
    if set(by_view) != set(sliced):
        example = ", ".join(f"{name!r}: [0]" for name in sliced)
        raise OptionError(f"Give positions for each view of slices, as in cuts={{{example}}}.")
    try:
        wanted = {_AXES.index(name): np.ravel(by_view[name]).astype(float) for name in sliced}
    except (TypeError, ValueError):
        raise OptionError(f"cuts must be positions in mm, and not {cuts!r}.") from None
    if not 1 <= sum(map(len, wanted.values())) <= _MOST_CUTS:
        raise OptionError(f"A figure has 1 to {_MOST_CUTS} slices. Give that many cuts.")
    return {axis: places.tolist() for axis, places in wanted.items()}


def _outlines(scene: Scene, outlines: Any) -> tuple[np.ndarray, ...]:
    """A mask of the space's columns for each region."""
    if outlines is None:
        return ()
    if scene.space.layout is None or not scene.view_names:
        raise OptionError("Outlines need slices or a mesh. Give the mesh, or leave them out.")
    columns, placed = np.arange(scene.space.n_columns), Regions.of(outlines).on(scene.space)
    return tuple(np.isin(columns, members) for members in placed.members)
