"""Pictures of brains, which are scaled to the page as bytes.

matplotlib scales every image in floating point, and a PDF stores each layer with a mask of its own.
At the resolution of print, that took longer than all the rest of a figure.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.image import AxesImage
from matplotlib.transforms import Bbox, BboxTransformFrom
from PIL import Image

Extent = tuple[float, float, float, float]
"""The left, right, bottom and top of a picture, in the coordinates of its axes."""

SHARP, SMOOTH = Image.Resampling.NEAREST, Image.Resampling.BILINEAR


class Raster(AxesImage):
    """Layers of any resolution that fill one extent, and are merged as they are drawn.

    Each is an array of (rows from the bottom, columns), with the way to scale it. It holds grey as
    uint8, or has a third axis of RGB or RGBA from 0 to 1. Later layers lie on top.
    """

    def __init__(self, axes: Axes, extent: Extent, *layers: tuple[np.ndarray, Any]) -> None:
        super().__init__(axes, origin="lower", extent=extent)
        self.layers = layers
        self.set_data(layers[-1][0])
        axes.add_image(self).set_clip_path(axes.patch)

    def make_image(
        self, renderer: RendererBase, magnification: float = 1.0, unsampled: bool = False
    ) -> Any:
        """The RGBA bytes of the part that is in view, and its lower left corner on the page."""
        whole = self.get_window_extent(renderer)
        seen = Bbox.intersection(whole, self.axes.bbox) or Bbox.from_bounds(0, 0, 0, 0)
        first, last = np.rint(seen.get_points() * magnification).astype(int)
        if (last == first).any():
            return None, 0, 0, None
        shares = np.sort(BboxTransformFrom(whole).transform(seen.get_points()), axis=0).clip(0, 1)
        merged = None
        for pixels, scaling in self.layers:
            layer = Image.fromarray(pixels if pixels.ndim == 2 else np.uint8(255 * pixels))
            box = tuple((shares * layer.size).ravel())
            layer = layer.resize(tuple(last - first), scaling, box).convert("RGBA")
            merged = layer if merged is None else Image.alpha_composite(merged, layer)
        across, up = np.sign(whole.size).astype(int)  # an extent may be mirrored
        return np.array(merged)[::up, ::across], *(first / magnification), None
