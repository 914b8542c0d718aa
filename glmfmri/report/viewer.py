"""What the page's slice viewer needs, packed small. `templates/viewer.js` unpacks it."""

import base64
from typing import Any

import numpy as np
from isal import isal_zlib

from glmfmri.report.colours import NEGATIVE, POSITIVE, Overlay
from glmfmri.report.volumes import Volume

_LEVELS = 32767


def pack_volume(volume: Volume) -> dict[str, Any]:
    """Arrays are in C order: z changes fastest."""
    return {
        "shape": volume.shape,
        "zoom": volume.zoom.tolist(),
        "voxel": volume.voxel_mm.tolist(),
        "affine": volume.affine[:3].tolist(),
        "inverse": np.linalg.inv(volume.affine)[:3].tolist(),
        "planes": volume.planes,
        "oriented": volume.is_oriented,
        "smooth": volume.kind == "template" or volume.is_own,
        "background": _packed(volume.background),
        "ramps": [np.rint(255 * ramp[:, :3]).astype(int).tolist() for ramp in (POSITIVE, NEGATIVE)],
    }


def pack_map(volume: Volume, overlay: Overlay) -> dict[str, Any]:
    """`state` is 0 for no value, 1 for a value and 2 for one that survives.

    The values of those voxels follow in steps of 10^−digits, as int16: all the low bytes and then
    all the high ones, which compresses better.
    """
    scale, values = overlay.scale, volume.fill(overlay.values)
    known = np.isfinite(values)
    state = known.astype(np.uint8)
    if overlay.survives is not None:
        state[known & (volume.fill(overlay.survives) > 0)] = 2
    largest = float(np.abs(values[known]).max(initial=0)) or 1.0
    wanted = 2 if overlay.label == "z" else 3 - int(np.ceil(np.log10(largest)))
    digits = min(wanted, int(np.floor(np.log10(_LEVELS / largest))))
    steps = np.rint(values[known].astype(float) * 10.0**digits).astype("<i2")
    strength = np.nan_to_num(np.abs(volume.fill(overlay.shown)), nan=-1)
    return {
        "label": overlay.label,
        "thresholded": overlay.is_thresholded,
        "low": scale.low,
        "top": max(-scale.start, scale.end),
        "gain": scale.gain,
        "digits": digits,
        "start": [int(k) for k in np.unravel_index(strength.argmax(), volume.shape)],
        "state": _packed(state),
        "values": _packed(steps.view(np.uint8).reshape(-1, 2).T),
    }


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(isal_zlib.compress(array.tobytes(), 2)).decode()
