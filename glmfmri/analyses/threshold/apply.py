"""Threshold a contrast or a family of them, with or without permutations."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast, overload

import numpy as np
import pandas as pd

from glmfmri.analyses.threshold.conjunction import Conjunction
from glmfmri.analyses.threshold.family import decide
from glmfmri.analyses.threshold.inputs import as_contrast
from glmfmri.analyses.threshold.member import Member, examine, examine_conjunction
from glmfmri.analyses.threshold.result import Thresholded
from glmfmri.analyses.threshold.wording import permutation_words
from glmfmri.errors import InputError, OptionError, warn_of
from glmfmri.glm import Contrast
from glmfmri.inference.cutoffs import z_of
from glmfmri.inference.options import InferenceOptions, Method, ThresholdOptions
from glmfmri.inference.permutation import AnyPermutable
from glmfmri.io.images import ImageLike
from glmfmri.io.space import Space
from glmfmri.io.surface import Surface
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import Map, write_maps

_USUAL_PERMUTATIONS = 5000

Test = Contrast | ImageLike


@overload
def threshold(
    contrast: Test,
    method: Method | None = None,
    /,
    *,
    permutable: AnyPermutable | Sequence[AnyPermutable] | None = None,
    mask: Any = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> Thresholded: ...


@overload
def threshold(
    contrast: list[Any] | tuple[Test, ...],
    method: Method | None = None,
    /,
    *,
    permutable: Sequence[AnyPermutable] | None = None,
    mask: Any = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> list[Thresholded]: ...


def threshold(
    contrast: Any,
    method: Method | None = None,
    /,
    *,
    permutable: Any = None,
    mask: Any = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> Thresholded | list[Thresholded]:
    """Threshold a contrast or a z image: by default two-sided, at a false discovery rate of 5%.

    `method` is fdr, bonferroni or uncorrected, and `settings` are those of `InferenceOptions`.
    Give `permutable=fit.permutable(spec)`, of a subject's fit or a group's, for family-wise
    inference, by 5,000 permutations unless `permutations` says otherwise. With a `mask` (a path,
    an image or a boolean array) only its voxels are tested and corrected for.

    A list of contrasts, such as two hemispheres, is corrected as one family and gives a list of
    results. `permutable` is then a list too, and `mask` may be. A conjunction takes a list of its
    contrasts' permutables.
    """
    implied: dict[str, Any] = {} if method is None else {"threshold": method}
    if permutable is not None:
        implied["permutations"] = _USUAL_PERMUTATIONS
    options = InferenceOptions(**implied | settings)
    if options.across_contrasts or options.conjunctions:
        raise OptionError(
            "across_contrasts and conjunctions are for commands and model files. Here, give a list "
            "of contrasts or the result of gf.conjunction."
        )
    is_family = isinstance(contrast, list | tuple)
    contrasts = [as_contrast(one) for one in (contrast if is_family else [contrast])]
    if not contrasts:
        raise InputError("The list of contrasts is empty. Give at least one.")
    if is_family:
        permutables = _one_each(permutable, "permutable", len(contrasts))
        masks = _one_each(mask, "mask", len(contrasts))
    else:
        permutables, masks = [permutable], [mask]
    members = [
        _examined(*given, progress)
        for given in zip(
            contrasts, _with_meshes(options, contrasts), permutables, masks, strict=True
        )
    ]
    results = decide(members, options)
    warn_of(dict.fromkeys(notice for result in results for notice in result.notices))
    return results if is_family else results[0]


def _examined(
    contrast: Contrast, options: InferenceOptions, permutable: Any, mask: Any, progress: Progress
) -> Member:
    if isinstance(contrast, Conjunction) and permutable is not None:
        own = _one_each(permutable, "permutable", len(contrast.parts))
        pairs = zip(contrast.parts, own, strict=True)
        parts = [examine(part, options, one, mask, progress) for part, one in pairs]
        return examine_conjunction(contrast, parts, options, mask)
    if isinstance(permutable, list | tuple):
        raise OptionError("One contrast takes one permutable, and not a list.")
    return examine(contrast, options, permutable, mask, progress)


def _one_each(given: Any, name: str, count: int) -> list[Any]:
    """One mask may serve every contrast, but one permutable cannot."""
    if not isinstance(given, list | tuple):
        given = [given] * count if given is None or name == "mask" else [given]
    if len(given) != count:
        raise OptionError(f"There are {count} contrasts. Give a list of {name}s, with one each.")
    return list(given)


def _with_meshes(options: InferenceOptions, contrasts: list[Contrast]) -> list[InferenceOptions]:
    """The options of each contrast. Surfaces that name no hemisphere take the meshes in order."""
    layouts = [cast(Space, contrast.space).layout for contrast in contrasts]
    are_unnamed = all(isinstance(layout, Surface) and not layout.structure for layout in layouts)
    if are_unnamed and len(options.mesh) == len(contrasts):
        return [options.model_copy(update={"mesh": (mesh,)}) for mesh in options.mesh]
    return [options] * len(contrasts)


def write_inference(
    out: Transaction,
    contrast: Contrast,
    name: str,
    label: str,
    prefix: str,
    options: ThresholdOptions,
    permutable: AnyPermutable | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Threshold a contrast that is a family by itself, and `write_thresholded`."""
    options = InferenceOptions.of(options)
    (result,) = decide([examine(contrast, options, permutable, None, progress)], options)
    return write_thresholded(out, result, name, label, prefix, options)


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
    start = f"{prefix}contrast-{label}_desc-"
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
    maps = {"z": Map(f"{start}{result.method}_thresholded", result.image, sidecar | shared)}
    tables = {
        key: (f"{start}{result.method}_{key}.tsv", table)
        for key, table in {"clusters": result.clusters, "peaks": result.peaks}.items()
        if table is not None
    }
    if (permutation := result.permutation) is not None:
        for test, maxima in permutation.tests.items():
            words = (
                f"Family-wise p {permutation_words(test, result.member, options, result.family)}"
            )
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
        summary["scheme"] = result.permutation.scheme
        has_areas = "area_mm2" in result.member.geometry.extents
        summary["is_area_weighted"] = has_areas and options.familywise != "voxel"
        summary["surviving_by_test"] = {
            test: int(np.count_nonzero(p <= options.level)) for test, p in result.p.items()
        }
    return summary


def _settings(result: Thresholded, options: InferenceOptions) -> dict[str, Any]:
    sided = result.member.sided
    settings: dict[str, Any] = {"Sided": sided, "Connectivity": options.connectivity}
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
    return settings | {"Mesh": options.mesh, "Notices": result.notices}
