"""Gather a group's unthresholded maps for sharing, with a table in NeuroVault's terms."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.engine.current import Judge
from glmfmri.engine.layout import group_manifests
from glmfmri.errors import InputError, OutputError, warn_of
from glmfmri.group.record import GroupRecord, GroupSummary
from glmfmri.io.entities import parse_entities, spell
from glmfmri.io.series import open_stack
from glmfmri.io.templates import family_of, template_of
from glmfmri.notices import Notice
from glmfmri.paths import user_path
from glmfmri.results.folder import OutputFolder
from glmfmri.results.saved import Saved, read_manifest

TABLE = "maps.tsv"
_OF_ONE_MAP = ("contrast", "stat")
_LEAST_SHARE = 0.2  # of a subject's map; a mask of the grey matter keeps more
_FEWEST_IN_A_BRAIN = 10_000  # voxels, for when no subject's map is at hand
_MAP_TYPES = {
    "z": "Z map",
    "t": "T map",
    "F": "F map",
    "effect": "univariate-beta map",
    "variance": "variance",
}


def gather_maps(folder: str | os.PathLike[str], out: str | os.PathLike[str]) -> pd.DataFrame:
    """Copy every group test's unthresholded maps to `out`, and describe them in maps.tsv.

    `folder` is the output folder of a study or of `glmfmri group`. The table is returned too.
    Analyses of a small volume are left out, with a warning.
    """
    folder, out = user_path(folder), user_path(out)
    manifests = [*folder.glob("glmfmri-group.json"), *group_manifests(folder)]
    jobs = [saved for saved in map(read_manifest, manifests) if saved.step == "group"]
    if not jobs:
        raise InputError(
            f"{folder} holds no group maps. Give the output folder of `glmfmri group` or of "
            "`glmfmri run ... group`."
        )
    if out.resolve() in {saved.folder.resolve() for saved in jobs} | {folder.resolve()}:
        raise OutputError(f"{out} holds the results themselves. Choose a folder for the copies.")
    judge = Judge()
    for saved in jobs:
        # As for `outdated_files`, changes behind maps that were named one by one only warn.
        if reason := judge.why_outdated(saved, None if saved.sources else {}):
            raise InputError(
                f"The results in {saved.folder} are out of date: {reason}. Run the analysis again."
            )
        warn_of(judge.warnings(saved))
    maps = [described for saved in jobs for described in _maps_of(saved)]
    if not maps:
        raise InputError(
            f"The group maps in {folder} cover only a small volume, and NeuroVault is for whole "
            "maps. Run the group analysis without its mask, and share that."
        )
    table = pd.DataFrame([row for _, row in maps])
    with OutputFolder(out, "neurovault").transaction() as files:
        for path, row in maps:
            files.write_bytes(row["Filename"], path.read_bytes())
        files.write_table(TABLE, table)
    return table


def _maps_of(saved: Saved) -> Iterator[tuple[Path, dict[str, Any]]]:
    record = saved.record(GroupRecord)
    for model in record.models:
        space, is_whole = _extent(model)
        if not is_whole:
            text = f"Left out {saved.folder / model.prefix}*, which covers only a small volume."
            warn_of([Notice("small_volume_left_out", text)])
            continue
        for name, test in model.contrasts.items():
            # An F test has an effect for each of its rows, and a conjunction none of its own.
            has_effect = test.kind == "t" and not test.inference.conjunction_of
            stats = ["z"] if test.inference.conjunction_of else ["z", test.kind]
            for stat in [*stats, "effect", "variance"] if has_effect else stats:
                stem = f"{test.inference.start}_stat-{stat}_statmap"
                path, sidecar = saved.image(stem), saved.json(f"{stem}.json")
                entities = {"space": space} | parse_entities(path.name)
                scope = spell({k: v for k, v in entities.items() if v and k not in _OF_ONE_MAP})
                title = ": ".join(filter(None, [record.name, scope, name]))
                row = {
                    "Filename": f"{record.name}_{path.name}" if record.name else path.name,
                    "name": f"{title} ({stat})",
                    "map_type": _MAP_TYPES[stat],
                    "modality": "fMRI-BOLD",
                    "analysis_level": "group",
                    "target_template_image": _template(entities["space"]),
                    "number_of_subjects": test.subjects,
                    "contrast_definition": _definition(record, model.name, sidecar),
                    "description": _description(record, sidecar),
                }
                yield path, row | {key: entities.get(key) for key in ("task", "space", "hemi")}


def _extent(model: GroupSummary) -> tuple[str | None, bool]:
    """The space of the subjects' maps, and whether the mask kept more than a small volume."""
    files = [file.path for file in model.files]
    if not files or not files[0].exists():
        return None, model.mask is None or model.voxels >= _FEWEST_IN_A_BRAIN
    stack = open_stack(files[0], "map")
    space = template_of(stack.grid) if stack.grid else parse_entities(files[0].name).get("space")
    if model.mask is None:
        return space, True
    covered = int(np.count_nonzero(np.nan_to_num(stack.scaled()[0])))
    return space, model.voxels >= _LEAST_SHARE * covered


def _template(space: str | None) -> str | None:
    """NeuroVault knows one adult MNI template by its name, and calls the others GenericMNI."""
    is_generic = space != "MNI152NLin2009cAsym" and family_of(space or "") == "MNI"
    return "GenericMNI" if is_generic else space


def _definition(record: GroupRecord, model: str, sidecar: Mapping[str, Any]) -> str:
    """What was tested, and in a study on which first-level contrast."""
    if parts := sidecar.get("ConjunctionOf"):
        return f"Conjunction of {' and '.join(parts)}"
    first_level = record.first_level.get(model.partition(": ")[2], {}).get("expression")
    return f"{sidecar['Expression']} of {first_level}" if first_level else sidecar["Expression"]


def _description(record: GroupRecord, sidecar: Mapping[str, Any]) -> str:
    sentences = [sidecar["Description"], "Unthresholded, and NaN where nothing was tested"]
    if (unit := sidecar.get("Units", "unitless")) != "unitless":
        sentences.append(f"In {unit}")
    if "Formula" in sidecar:
        sentences.append(f"Group model: {sidecar['Formula']} ({sidecar['Method']})")
    if isinstance(dof := sidecar.get("DegreesOfFreedom"), int | float):
        sentences.append(f"Error degrees of freedom: {dof:g}")
    return ". ".join([*sentences, f"Made with glmfmri {record.version}."])
