"""Write a thresholded map with its tables, family-wise p maps and sidecars."""

from typing import Any

import numpy as np
import pandas as pd

from glmfmri.inference.cutoffs import z_of
from glmfmri.inference.options import InferenceOptions
from glmfmri.results.folder import Transaction
from glmfmri.results.outputs import Map, write_outputs
from glmfmri.thresholds.result import Thresholded
from glmfmri.thresholds.wording import permutation_words


def write_thresholded(
    out: Transaction,
    result: Thresholded,
    name: str,
    label: str,
    prefix: str,
    options: InferenceOptions,
) -> dict[str, Any]:
    """Write `{prefix}contrast-{label}_desc-METHOD_{thresholded,clusters,peaks,pvalues}`.

    Returns plain values for a manifest and a printed summary, with the names of the files.
    """
    contrast, space = result.member.contrast, result.member.space
    start, ending = f"{prefix}contrast-{label}_desc-", options.size_test.title()
    summary = _summary(result, options)
    shared = {"Contrast": name, "Expression": contrast.expression, "Test": contrast.kind}
    shared |= _settings(result, options)
    sidecar = {
        "Description": "z where it survives the threshold, 0 elsewhere, NaN where untested",
        "Threshold": result.label,
        "Method": result.method,
        "Alpha": options.level,
        "CutoffZ": summary["cutoff"],
        "MinimumClusterSize": options.min_cluster_size,
    }
    stem = f"{start}{result.method}{ending}_thresholded"
    maps = {"z": Map(stem, result.z, sidecar | shared, intent="z")}
    by_kind = {"clusters": result.clusters, "peaks": result.peaks, "shares": result.regions}
    tables = {
        key: (f"{start}{result.method}{ending}_{key}.tsv", table)
        for key, table in by_kind.items()
        if table is not None
    }
    if (permutation := result.permutation) is not None:
        for test, maxima in permutation.tests.items():
            words = (
                f"Family-wise p {permutation_words(test, result.member, options, result.family)}"
            )
            sidecar = {"Description": words, "CriticalValue": maxima.critical(options.level)}
            stem = f"{start}fwe{test.title()}{ending}_pvalues"
            maps[test] = Map(stem, result.p[test], sidecar | shared, intent="p")
        null = pd.DataFrame({test: maxima.null for test, maxima in permutation.tests.items()})
        tables["null"] = f"{start}fwe{ending}_null.tsv", null
    write_outputs(out, space, list(maps.values()))
    for file, table in tables.values():
        out.write_table(file, table)
    files = {key: item.stem + space.extension for key, item in maps.items()}
    return summary | {"files": files | {key: file for key, (file, _) in tables.items()}}


def _summary(result: Thresholded, options: InferenceOptions) -> dict[str, Any]:
    """The counts and words that the manifest records of a thresholded map."""
    summary: dict[str, Any] = {
        "method": result.method,
        "label": result.label,
        "cutoff": result.cutoff if result.cutoff != np.inf else None,
        "tested": int(np.count_nonzero(~np.isnan(result.z))),
        "surviving": int(result.survives.sum()),
        "clusters": None if result.clusters is None else len(result.clusters),
        "atlas": result.atlas,
        "size_test": options.size_test,
        "notices": list(result.notices),
    }
    if result.permutation is not None:
        summary["scheme"] = result.permutation.scheme
        has_areas = "area_mm2" in result.member.geometry.extents
        summary["is_area_weighted"] = has_areas and options.familywise != "voxel"
        summary["surviving_by_test"] = {
            test: int(np.count_nonzero(p <= options.level)) for test, p in result.p.items()
        }
    return summary


def _settings(result: Thresholded, options: InferenceOptions) -> dict[str, Any]:
    """The fields of a thresholded map's sidecar that say how it was tested."""
    sided = result.member.sided
    settings: dict[str, Any] = {"Sided": sided, "Connectivity": options.connectivity}
    if options.size:
        settings[options.size_test.title()] = options.size
    settings |= {"MapsInFamily": result.family.maps, "ErrorRateSplitIn": result.family.parts}
    if (permutation := result.permutation) is not None:
        settings |= {
            "Scheme": permutation.scheme,
            "Rearrangements": permutation.count,
            "Exact": permutation.exact,
            "SmallestP": permutation.smallest_p,
            "Seed": options.seed,
            "ClusterFormingZ": z_of(options.cluster_threshold, sided),
        }
    meshes = options.mesh or result.member.space.meshes
    return settings | {"Mesh": meshes, "Notices": result.notices}
