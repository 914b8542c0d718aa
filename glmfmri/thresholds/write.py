"""Write a thresholded map with its tables, family-wise p maps and sidecars."""

from typing import Any

import numpy as np
import pandas as pd

from glmfmri.inference.cutoffs import z_of
from glmfmri.results.folder import Transaction
from glmfmri.results.outputs import Map, write_outputs
from glmfmri.thresholds.result import Thresholded
from glmfmri.thresholds.wording import permutation_words


def write_thresholded(
    out: Transaction, result: Thresholded, name: str, stem: str
) -> dict[str, Any]:
    """Write the contrast `name` as `{stem}_desc-METHOD_{thresholded,clusters,peaks,pvalues}`.

    Returns plain values for a manifest and a printed summary, with the names of the files.
    """
    member, options, summary = result.member, result.member.options, _summary(result)
    start, ending, files = f"{stem}_desc-", options.size_test.title(), dict[str, str]()
    shared = {"Contrast": name} | _settings(result)
    sidecar = {
        "Description": "z where it survives the threshold, 0 elsewhere, NaN where untested",
        "Threshold": result.label,
        "Method": result.method,
        "Alpha": options.level,
        "CutoffZ": summary["cutoff"],
        "MinimumClusterSize": options.min_cluster_size,
    }
    of_method = f"{start}{result.method}{ending}"
    maps = {"z": Map(f"{of_method}_thresholded", result.z, sidecar | shared, intent="z")}
    tests = result.permutation.tests if result.permutation else {}
    for test, maxima in tests.items():
        words = f"Family-wise p {permutation_words(test, member, result.family)}"
        sidecar = {"Description": words, "CriticalValue": maxima.critical(options.level)} | shared
        maps[test] = Map(f"{start}fwe{test.title()}{ending}_pvalues", maxima.p, sidecar, intent="p")
    write_outputs(out, member.space, maps.values())
    files |= {key: output.stem + member.space.extension for key, output in maps.items()}
    tables = {"clusters": result.clusters, "peaks": result.peaks, "shares": result.regions}
    for key, table in tables.items():
        if table is not None:
            files[key] = f"{of_method}_{key}.tsv"
            out.write_table(files[key], table)
    if tests:
        files["null"] = f"{start}fwe{ending}_null.tsv"
        out.write_table(files["null"], pd.DataFrame({k: test.null for k, test in tests.items()}))
    return summary | {"files": files}


def _summary(result: Thresholded) -> dict[str, Any]:
    """The counts and words that the manifest records of a thresholded map."""
    options = result.member.options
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
    return summary


def _settings(result: Thresholded) -> dict[str, Any]:
    """The fields of a thresholded map's sidecar that say how it was tested."""
    contrast, options, sided = result.member.contrast, result.member.options, result.member.sided
    settings: dict[str, Any] = {"Expression": contrast.expression, "Test": contrast.kind}
    settings |= {"Sided": sided, "Connectivity": options.connectivity}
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
