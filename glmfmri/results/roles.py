"""What each file of a job is for, as its manifest records it."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any, Literal

from glmfmri.results.provenance import Record

Kind = Literal["map", "mask", "table", "arrays", "json", "sidecar", "other"]
Sided = Literal["two", "positive"]


class Role(Record):
    """The output that a file holds. `glmfmri.results.outputs` explains the fields."""

    kind: Kind
    name: str
    label: str = ""
    offer: str = ""
    sided: Sided = "two"
    text: tuple[str, ...] = ()
    """The columns of a table that are text, even where they look like numbers."""


_ENDING = re.compile(r"\.(nii(\.gz)?|\w+\.(gii|nii)|\w+)$")
_KINDS: dict[str, Kind] = {".tsv": "table", ".npz": "arrays", ".json": "json"}

_SCOPE = r"(?:(?!desc-|label-)[^_]+_)*"
"""The task and space that start the files of a group's job, even if its own name lacks them."""

_RELEASED: dict[str, dict[str, Any]] = {
    r"(desc-trials_)?trials\.tsv": {"name": "trials", "text": ["trial_type"]},
    r"desc-trials_(betas|checks|designs|stat-\w+_statmap)\..*": {"name": r"\1"},
    r"desc-connectivity_designs\.json": {"name": "designs"},
    r"desc-connectivity_pairs\.tsv": {
        "name": "pairs",
        "text": ["method", "contrast", "region", "other"],
    },
    r"desc-encoding_stat-rSquare_statmap\..*": {"name": "r_squared", "label": "Held-out R²"},
    r"desc-encoding_stat-predictionCorrelation_statmap\..*": {
        "name": "correlation",
        "offer": "encoding correlation",
        "sided": "positive",
    },
    r"desc-encoding_stat-penalty_statmap\..*": {"name": "penalty"},
    r"desc-encoding_folds\.tsv": {"name": "folds", "text": ["runs"]},
    r"desc-encoding_weights\.tsv": {"name": "regressors", "text": ["regressor"]},
    r"desc-encoding_weights\..*": {"name": "weights"},
    _SCOPE + r"decoding\.json": {"name": "scores"},
    _SCOPE + r"predictions\.tsv": {"name": "table", "text": ["fold"]},
    _SCOPE + r"(folds|confusion|permutations|labellings)\.(tsv|npz)": {"name": r"\1"},
    _SCOPE + r"desc-decoding_regions\.tsv": {"name": "regions", "text": ["region"]},
    _SCOPE + r"label-(\w+)_stat-(weight|pattern)_statmap\..*": {"name": r"\2 \1"},
    _SCOPE + r"desc-searchlightFwe_stat-p_statmap\..*": {"name": "p"},
    _SCOPE + r"desc-searchlight_stat-aboveChance_statmap\..*": {
        "name": "above_chance",
        "offer": "searchlight accuracy",
        "sided": "positive",
    },
}
"""The roles that versions up to 0.2.0 did not record, by a file's name after the job's entities.

The first pattern that matches counts. A name may refer to the pattern's groups, as in `\\1`.
"""


def roles_by_name(job: str, files: Collection[str]) -> dict[str, Role]:
    """The role of each of a job's files, as far as its name tells.

    This opens the folders of versions up to 0.2.0, whose manifests have no roles, and serves for
    any file that is written without one. Unless `_RELEASED` names it, an output is called as its
    file is, less the job's entities and, where that is enough to tell it, the extension.
    """
    stems = {file: _ENDING.sub("", file) for file in files}
    described = {stem for file, stem in stems.items() if re.search(r"\.(nii|gii|npy)", file)}
    prefix, sharing, roles = prefix_of_job(job), Counter(stems.values()), {}
    for file, stem in stems.items():
        kind = _KINDS.get(file.removeprefix(stem), "map" if stem in described else "other")
        if kind == "json" and stem in described:
            kind = "sidecar"
        elif kind == "map" and stem.rpartition("_")[2] == "mask":
            kind = "mask"
        known = {} if kind == "sidecar" else _as_released(file.removeprefix(prefix))
        name = stem if kind == "map" or sharing[stem] == 1 else file
        roles[file] = Role(**{"kind": kind, "name": name.removeprefix(prefix), **known})
    return roles


def _as_released(file: str) -> dict[str, Any]:
    for pattern, fields in _RELEASED.items():
        if match := re.fullmatch(pattern, file):
            return fields | {"name": match.expand(fields["name"])}
    return {}


def prefix_of_job(job: str) -> str:
    """The entities that start the names of a job's files: "sub-01_" for the job "sub-01_fit"."""
    return job[: job.rfind("_") + 1]
