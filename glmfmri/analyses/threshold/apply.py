"""Threshold a contrast, with or without permutations, and write the result."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from glmfmri.analyses.threshold.result import Thresholded, cluster_table
from glmfmri.errors import InputError, NotEstimableError, OptionError, warn_of
from glmfmri.glm import Contrast
from glmfmri.inference.cutoffs import cutoff, evidence, p_of, z_of
from glmfmri.inference.options import InferenceOptions, Method, Sided, ThresholdOptions
from glmfmri.inference.permutation import Permutable, PermutationResult, permutation_test
from glmfmri.io.geometry import Geometry, geometry_of
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import Map, write_maps

_USUAL_PERMUTATIONS = 5000
_NO_MESH = "Clusters on a surface need its mesh (--mesh), so none are listed or tested."
_SIDES = {"two": "two-sided", "positive": "positive effects", "negative": "negative effects"}
_RATES = {"fdr": "FDR q ≤ {:g}", "bonferroni": "Bonferroni p ≤ {:g}"}
_TESTS = {"voxel": "maximum statistic", "cluster": "cluster mass", "tfce": "TFCE"}


def threshold(
    contrast: Contrast,
    method: Method | None = None,
    /,
    *,
    permutable: Permutable | None = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> Thresholded:
    """Threshold a contrast: by default two-sided, at a false discovery rate of 5%.

    `method` is fdr, bonferroni or uncorrected, and `settings` are those of `InferenceOptions`.
    Give a group fit's `permutable=fit.permutable(spec)` for family-wise inference, by 5,000
    permutations unless `permutations` says otherwise.
    """
    if not isinstance(contrast, Contrast):
        raise InputError(
            f"A {type(contrast).__name__} cannot be thresholded. Give fit.contrast(...), or "
            "glmfmri.load_contrast(path) for saved maps."
        )
    implied: dict[str, Any] = {} if method is None else {"threshold": method}
    if permutable is not None:
        implied["permutations"] = _USUAL_PERMUTATIONS
    result = infer(contrast, InferenceOptions(**implied | settings), permutable, progress)
    warn_of(result.notices)
    return result


@dataclass(frozen=True)
class _Decision:
    """Which columns pass, before small clusters are removed."""

    stat: np.ndarray
    z: np.ndarray
    passing: np.ndarray
    cutoff: float | None
    method: str
    permutation: PermutationResult | None = None
    notices: tuple[str, ...] = ()


def infer(
    contrast: Contrast,
    options: InferenceOptions,
    permutable: Permutable | None = None,
    progress: Progress = no_progress,
) -> Thresholded:
    """`threshold` with ready options. Notices stay on the result."""
    if not contrast.estimable:
        raise NotEstimableError(
            f"Only ridge can estimate {contrast.expression!r}, so it has no test to threshold."
        )
    geometry = geometry_of(cast(Space, contrast.space), options)
    sided = options.sided if contrast.kind == "t" else "positive"
    if options.permutations:
        decision = _by_permutation(contrast, options, geometry, permutable, progress)
    else:
        least = cutoff(contrast.z, options.threshold, options.level, sided)
        passing = evidence(contrast.z, sided) >= least
        decision = _Decision(contrast.stat, contrast.z, passing, least, options.threshold)
    survives, clusters = _clusters(contrast, decision, options, geometry, sided)
    return Thresholded(
        np.where(survives | np.isnan(decision.z), decision.z, 0.0),
        survives,
        decision.cutoff,
        decision.method,
        _label(contrast, decision.permutation, options),
        clusters,
        contrast.space,
        decision.permutation,
        decision.notices + (_NO_MESH,) * geometry.lacks_mesh,
    )


def _by_permutation(
    contrast: Contrast,
    options: InferenceOptions,
    geometry: Geometry,
    permutable: Permutable | None,
    progress: Progress,
) -> _Decision:
    if permutable is None:
        raise OptionError(
            "Permutations need the subjects' maps, which a contrast does not hold. Use glmfmri "
            "group --permutations, or give permutable=fit.permutable(...) from a group fit."
        )
    mismatch = InputError(
        f"The permutable is not that of {contrast.expression!r}. Take both from one fit, for the "
        "same contrast."
    )
    if np.shape(permutable.data)[1:] != contrast.stat.shape or permutable.kind != contrast.kind:
        raise mismatch
    tested = ~np.isnan(contrast.stat)
    result = permutation_test(permutable, options, geometry.neighbours, tested, progress)
    test, notices = result.tests[options.familywise], list(result.notices)
    tested = ~np.isnan(result.stat)
    is_mixed = getattr(contrast, "between_variance", None) is not None
    may_differ = is_mixed or permutable.is_repeated
    if np.isclose(result.stat[tested], contrast.stat[tested], 1e-3, 1e-3).mean() > 0.99:
        stat, z = np.where(tested, (contrast.stat, contrast.z), np.nan)
    elif not may_differ or permutable.expression not in (None, contrast.expression):
        raise mismatch
    else:
        stat, z = result.stat, result.z
        notices.append(
            f"The permutation test of {contrast.expression!r} uses the unweighted least-squares "
            f"{contrast.kind}, and so do the thresholded map and the cluster table. The contrast's "
            f"own is {'from mixed effects' if is_mixed else 'a multivariate test'}."
        )
    least = test.critical(options.level) if options.familywise == "voxel" else None
    method = f"fwe{options.familywise.title()}"
    return _Decision(stat, z, test.p <= options.level, least, method, result, tuple(notices))


def _clusters(
    contrast: Contrast,
    decision: _Decision,
    options: InferenceOptions,
    geometry: Geometry,
    sided: Sided,
) -> tuple[np.ndarray, pd.DataFrame | None]:
    """What survives the minimum size, and its table. A plain column is a cluster of its own."""
    if geometry.lacks_mesh:
        return decision.passing, None
    z, columns = decision.z, np.flatnonzero(decision.passing)
    labels = np.arange(len(columns))
    if geometry.neighbours is not None:
        labels = geometry.neighbours.label(columns, z[columns] < 0)
    large = np.bincount(labels)[labels] >= options.min_cluster_size
    survives = np.zeros(len(z), bool)
    survives[columns[large]] = True
    at_peak = {f"peak_{contrast.kind}": decision.stat, "peak_z": z}
    if decision.permutation is not None:
        test = decision.permutation.tests[options.familywise]
        at_peak |= {"mass": test.scores} if options.familywise == "cluster" else {}
        at_peak["p_fwe"] = test.p
    table = cluster_table(columns[large], labels[large], evidence(z, sided), geometry, at_peak)
    after_z = list(table).index("peak_z") + 1
    table.insert(after_z, "peak_p_uncorrected", p_of(table["peak_z"].to_numpy(), sided))
    return survives, table


def _label(
    contrast: Contrast, permutation: PermutationResult | None, options: InferenceOptions
) -> str:
    if permutation is not None:
        label = _familywise_label(
            f"Family-wise p ≤ {options.level:g}", options.familywise, contrast, permutation, options
        )
    else:
        rate = _RATES.get(options.threshold, "Uncorrected p ≤ {:g}").format(options.level)
        label = f"{rate}, {_side(contrast, options)}"
    if options.min_cluster_size > 1:
        noun = cast(Space, contrast.space).noun
        label += f"; then clusters under {options.min_cluster_size:,} {noun} removed"
    return label


def _familywise_label(
    start: str, test: str, contrast: Contrast, result: PermutationResult, options: InferenceOptions
) -> str:
    formed = f" above p = {options.cluster_threshold:g}" if test == "cluster" else ""
    count = f"all {result.count:,}" if result.exact else f"{result.count - 1:,}"
    return f"{start} by {_TESTS[test]}{formed}, {_side(contrast, options)}, {count} {result.scheme}"


def _side(contrast: Contrast, options: InferenceOptions) -> str:
    return _SIDES[options.sided] if contrast.kind == "t" else "F test"


def write_inference(
    out: Transaction,
    contrast: Contrast,
    name: str,
    label: str,
    prefix: str,
    options: ThresholdOptions,
    permutable: Permutable | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Write `{prefix}contrast-{label}_desc-METHOD_{thresholded,clusters,pvalues}`.

    Returns plain values for a manifest and a printed summary, with the names of the files.
    """
    if not isinstance(options, InferenceOptions):
        options = InferenceOptions(
            **{key: dict(options)[key] for key in ThresholdOptions.model_fields}
        )
    result = infer(contrast, options, permutable, progress)
    space, start = cast(Space, contrast.space), f"{prefix}contrast-{label}_desc-"
    summary = _summary(result, options)
    shared = {"Contrast": name, "Expression": contrast.expression, "Test": contrast.kind}
    shared |= _settings(contrast, result, options)
    sidecar = {
        "Description": "z where it survives the threshold, 0 elsewhere, NaN where untested",
        "Threshold": result.label,
        "Method": result.method,
        "Alpha": options.level,
        "CutoffZ": summary["cutoff"],
        "MinimumClusterSize": options.min_cluster_size,
    }
    maps = {"z": Map(f"{start}{result.method}_thresholded", result.image, sidecar | shared)}
    tables = {}
    if result.clusters is not None:
        tables["clusters"] = f"{start}{result.method}_clusters.tsv", result.clusters
    if (permutation := result.permutation) is not None:
        for test, maxima in permutation.tests.items():
            words = _familywise_label("Family-wise p", test, contrast, permutation, options)
            sidecar = {"Description": words, "CriticalValue": maxima.critical(options.level)}
            stem = f"{start}fwe{test.title()}_pvalues"
            maps[test] = Map(stem, partial(result.image, test), sidecar | shared)
        null = pd.DataFrame({test: maxima.null for test, maxima in permutation.tests.items()})
        tables["null"] = f"{start}fwe_null.tsv", null
    write_maps(out, space, list(maps.values()))
    for file, table in tables.values():
        out.write_table(file, table)
    files = {key: item.stem + space.extension for key, item in maps.items()}
    return summary | {"files": files | {key: file for key, (file, _) in tables.items()}}


def _summary(result: Thresholded, options: InferenceOptions) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "method": result.method,
        "label": result.label,
        "cutoff": result.cutoff if result.cutoff != np.inf else None,
        "tested": int(np.count_nonzero(~np.isnan(result.z))),
        "surviving": int(result.survives.sum()),
        "clusters": None if result.clusters is None else len(result.clusters),
        "notices": list(result.notices),
    }
    if result.permutation is not None:
        summary["surviving_by_test"] = {
            test: int(np.count_nonzero(p <= options.level)) for test, p in result.p.items()
        }
    return summary


def _settings(contrast: Contrast, result: Thresholded, options: InferenceOptions) -> dict[str, Any]:
    sided = options.sided if contrast.kind == "t" else "positive"
    settings: dict[str, Any] = {"Sided": sided, "Connectivity": options.connectivity}
    if (permutation := result.permutation) is not None:
        settings |= {
            "Scheme": permutation.scheme,
            "Rearrangements": permutation.count,
            "Exact": permutation.exact,
            "SmallestP": permutation.smallest_p,
            "Seed": options.seed,
            "ClusterFormingZ": z_of(options.cluster_threshold, sided),
        }
    return settings | {"Mesh": options.mesh, "Notices": result.notices}
