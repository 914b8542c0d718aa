"""The blocks of a page that show a map."""

from collections.abc import Iterator
from functools import partial

from glmfmri.report.brains import Scene, draw_map
from glmfmri.report.colours import Overlay
from glmfmri.report.page import Block, Plot, Viewer

NONE_SURVIVES = " Nothing survives, so the whole map is shown, only as a check."


def map_blocks(scene: Scene, overlay: Overlay, name: str, caption: str = "") -> Iterator[Block]:
    """The map's figure, which is called `name`, and a slice viewer if it is of a volume."""
    if overlay.survives is not None and not overlay.is_thresholded:
        caption += NONE_SURVIVES
    caption = f"{caption} {scene.caption_for(overlay)}".strip()
    yield Plot(name, caption, partial(draw_map, scene, overlay))
    if volume := scene.volume_for(overlay):
        yield Viewer(volume, overlay)
