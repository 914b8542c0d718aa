"""The JSON file that lies beside an image and describes it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from glmfmri.errors import InputError
from glmfmri.glm.units import current_wording

_IMAGE_ENDING = re.compile(
    r"(\.([dp]tseries|[dp]scalar|[dp]label|func|shape|label)(?=\.[ng]ii))?"
    r"(\.(nii|gii|img|hdr|mg[hz]))?(\.gz)?$",
    re.IGNORECASE,
)


def sidecar_path(image: Path) -> Path:
    return image.parent / (_IMAGE_ENDING.sub("", image.name, count=1) + ".json")


def read_sidecar(image: Path, **options: Any) -> dict[str, Any]:
    """The fields of an image's sidecar; none if it has no sidecar. `options` go to `json.loads`."""
    path = sidecar_path(image)
    if not path.exists() and not path.is_symlink():
        return {}
    fields = _read_object(path, options)
    if isinstance(fields.get("Units"), str) and "glmfmri" in str(fields.get("GeneratedBy")):
        fields["Units"] = current_wording(fields["Units"])
    return fields


def read_metadata(sidecars: Iterable[Path], **options: Any) -> dict[str, Any]:
    """The fields of several JSON files, later files winning, as BIDS inherits them."""
    return {key: value for path in sidecars for key, value in _read_object(path, options).items()}


def _read_object(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes(), **options)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the sidecar {path}: {error}. Repair or remove it.") from None
    if not isinstance(fields, dict):
        raise InputError(f'{path} must hold a JSON object, such as {{"RepetitionTime": 2.0}}.')
    return fields
