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

    Returns the fields of an `InferenceRecord`, as plain values.
    """
    member, options = result.member, result.member.options
    start, ending = f"{stem}_desc-", options.size_test.title()
    cutoff = result.cutoff if result.cutoff != np.inf else None
    shared = {"Contrast": name} | _settings(result)
    sidecar = {
        "Description": "z where it survives the threshold, 0 elsewhere, NaN where untested",
        "Threshold": result.label,
        "Method": result.method,
        "Alpha": options.level,
        "CutoffZ": cutoff,
        "MinimumClusterSize": options.min_cluster_size,
    }
    of_method = f"{start}{result.method}{ending}"
    maps = {"z": Map(f"{of_method}_thresholded", result.z, sidecar | shared, intent="z")}
    tests = result.permutation.tests if result.permutation else {}
    for test, maxima in tests.items():
        words = f"Family-wise p {permutation_words(test, member)}"
        sidecar = {"Description": words, "CriticalValue": maxima.critical(options.level)} | shared
        maps[test] = Map(f"{start}fwe{test.title()}{ending}_pvalues", maxima.p, sidecar, intent="p")
    write_outputs(out, member.space, maps.values())
    files = {key: output.stem + member.space.extension for key, output in maps.items()}
    tables = {"clusters": result.clusters, "peaks": result.peaks, "shares": result.regions}
    for key, table in tables.items():
        if table is not None:
            files[key] = f"{of_method}_{key}.tsv"
            out.write_table(files[key], table)
    summary: dict[str, Any] = {name: getattr(result, name) for name in ("method", "label", "atlas")}
    summary |= {"cutoff": cutoff, "size_test": options.size_test, "notices": list(result.notices)}
    summary["tested"] = int(np.count_nonzero(~np.isnan(result.z)))
    summary["surviving"] = int(result.survives.sum())
    summary["clusters"] = None if result.clusters is None else len(result.clusters)
    if result.permutation:
        files["null"] = f"{start}fwe{ending}_null.tsv"
        out.write_table(files["null"], pd.DataFrame({k: test.null for k, test in tests.items()}))
        is_weighted = "area_mm2" in member.geometry.extents and options.familywise != "voxel"
        summary |= {"scheme": result.permutation.scheme, "is_area_weighted": is_weighted}
    return summary | {"files": files}


def _settings(result: Thresholded) -> dict[str, Any]:
    """The fields of a thresholded map's sidecar that say how it was tested."""
    member = result.member
    contrast, options, sided = member.contrast, member.options, member.sided
    settings: dict[str, Any] = {"Expression": contrast.expression, "Test": contrast.kind}
    settings |= {"Sided": sided, "Connectivity": options.connectivity}
    if options.size:
        settings[options.size_test.title()] = options.size
    settings |= {"MapsInFamily": member.maps, "ErrorRateSplitIn": member.parts}
    if (permutation := result.permutation) is not None:
        settings |= {
            "Scheme": permutation.scheme,
            "Rearrangements": permutation.count,
            "Exact": permutation.exact,
            "SmallestP": permutation.smallest_p,
            "Seed": options.seed,
            "ClusterFormingZ": z_of(options.cluster_threshold, sided),
        }
    return settings | {"Mesh": options.mesh or member.space.meshes, "Notices": result.notices}
