"""The JSON file that lies beside an image and describes it."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from glmfmri.errors import InputError

_IMAGE_ENDING = re.compile(
    r"(\.([dp]tseries|[dp]scalar|[dp]label|func|shape|label)(?=\.[ng]ii))?"
    r"(\.(nii|gii|img|hdr|mg[hz]))?(\.gz)?$",
    re.IGNORECASE,
)


def sidecar_path(image: Path) -> Path:
    return image.parent / (_IMAGE_ENDING.sub("", image.name, count=1) + ".json")


def read_sidecar(image: Path) -> dict[str, Any]:
    """The fields of an image's sidecar; none if it has no sidecar."""
    path = sidecar_path(image)
    fields = read_metadata([path] if os.path.lexists(path) else [])
    if isinstance(fields.get("Units"), str) and "glmfmri" in str(fields.get("GeneratedBy")):
        from glmfmri.glm.units import current_wording  # it loads the solver and scipy

        fields["Units"] = current_wording(fields["Units"])
    return fields


def read_metadata(sidecars: Iterable[Path]) -> dict[str, Any]:
    """The fields of several JSON files, later files winning, as BIDS inherits them."""
    merged: dict[str, Any] = {}
    for path in sidecars:
        try:
            fields = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(
                f"Cannot read the sidecar {path}: {error}. Repair or remove it."
            ) from None
        if not isinstance(fields, dict):
            raise InputError(f'{path} must hold a JSON object, such as {{"RepetitionTime": 2.0}}.')
        merged |= fields
    return merged
