"""Views of a mesh. Each is rasterised once, after which a map is only a look-up by pixel."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from glmfmri.io.grayordinates import Structure
from glmfmri.io.meshes import Mesh

_PIXELS = 420
_OUTSIDE = (0.8, 0.74, 0.88)
_LIGHT = np.array([-0.25, 0.35, 0.9])
# The directions of the page's right and top, for an eye on that side.
_FROM_LEFT, _FROM_RIGHT = ((0, -1, 0), (0, 0, 1)), ((0, 1, 0), (0, 0, 1))
_VIEWS = {
    "CortexLeft": {
        "Left, lateral": _FROM_LEFT,
        "Left, medial": _FROM_RIGHT,
        "Left, from below": ((0, -1, 0), (-1, 0, 0)),
    },
    "CortexRight": {
        "Right, from below": ((0, 1, 0), (1, 0, 0)),
        "Right, medial": _FROM_LEFT,
        "Right, lateral": _FROM_RIGHT,
    },
    "": {
        "From the left": _FROM_LEFT,
        "From the right": _FROM_RIGHT,
        "From above, left on the left": ((1, 0, 0), (0, 1, 0)),
    },
}


@dataclass(frozen=True, eq=False, repr=False)
class SurfaceView:
    """Both arrays are (rows, columns) of pixels."""

    name: str
    columns: np.ndarray
    """The column of the space that each pixel shows, or −1."""
    light: np.ndarray
    """From 0 to 1, and NaN off the mesh."""

    def paint(self, colours: np.ndarray) -> np.ndarray:
        """RGB pixels, from RGBA for each column. Vertices outside the mask are lilac."""
        grey = 0.88 * (1 - colours[:, 3:]) + colours[:, :3] * colours[:, 3:]
        rgb = np.vstack([grey, _OUTSIDE])[self.columns] * self.light[..., None]
        return np.nan_to_num(rgb, nan=1.0).clip(0, 1)

    def edge_of(self, inside: np.ndarray) -> np.ndarray:
        """The pixels that border the columns that are `inside`."""
        seen = np.append(inside, False)[self.columns]
        return seen & ~ndimage.binary_erosion(seen, iterations=2)


def surface_views(part: Structure, mesh: Mesh) -> list[SurfaceView]:
    points, faces = mesh.points, mesh.faces
    columns = np.full(len(points), -1)
    columns[part.places] = part.columns
    views = []
    for name, (right, up) in _VIEWS.get(part.name, _VIEWS[""]).items():
        vertices, light = _rasterise(points @ np.array([right, up, np.cross(right, up)]).T, faces)
        views.append(SurfaceView(name, np.where(np.isnan(light), -1, columns[vertices]), light))
    return views


def _rasterise(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's nearest vertex and its light. `points` are right, up and towards the eye."""
    points = (points - points.min(axis=0)) * (_PIXELS / (np.ptp(points, axis=0).max() or 1))
    width, height = points[:, :2].max(axis=0).astype(int) + 2
    canvas = Image.new("I", (int(width), int(height)), -1)
    draw, corners = ImageDraw.Draw(canvas), points[faces]
    far_first = np.argsort(corners[..., 2].sum(axis=1))
    outlines = np.rint(corners[far_first, :, :2]).reshape(-1, 6)
    for face, outline in zip(far_first.tolist(), outlines.tolist(), strict=True):
        draw.polygon(outline, fill=face)
    seen = np.asarray(canvas)
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    weights = 1 / (0.5 + np.linalg.norm(corners[seen][..., :2] - pixels[:, :, None], axis=-1))
    vertices = np.take_along_axis(faces[seen], weights.argmax(axis=-1)[..., None], -1)[..., 0]

    normals = np.zeros_like(points)
    of_faces = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    np.add.at(normals, faces, of_faces[:, None])
    facing = np.abs(normals @ _LIGHT) / np.maximum(np.linalg.norm(normals, axis=1), 1e-12)
    light = 0.5 + 0.55 * (facing[faces[seen]] * weights).sum(axis=-1) / weights.sum(axis=-1)
    return vertices[::-1], np.where(seen < 0, np.nan, light)[::-1]
