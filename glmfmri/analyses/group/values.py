"""Subjects' maps as rows of numbers in one unit, with NaN wherever a subject has no data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, cast

import numpy as np

from glmfmri.analyses.group.options import GroupModel
from glmfmri.analyses.group.sources import ENTITY_COLUMNS, Source, list_sources
from glmfmri.analyses.group.table import plain
from glmfmri.errors import InputError, listing
from glmfmri.glm import Contrast
from glmfmri.glm.units import DATA_UNITS
from glmfmri.io.maps import read_maps
from glmfmri.io.sidecars import read_sidecar
from glmfmri.io.space import Space

_SAMPLE = 100_000
_ENOUGH_TO_BE_UNIQUE = 20
_FEWEST_STEPS = 250
_BACKGROUND = 0.05


@dataclass(frozen=True)
class Values:
    """Arrays are float32 (maps, columns)."""

    effects: np.ndarray
    variances: np.ndarray | None
    space: Space
    unit: str
    notices: tuple[str, ...]


def common_unit(sources: Sequence[Source]) -> str:
    """The unit that the maps' sidecars state, if any does. They must agree."""
    found = {str(unit): source for source in sources if (unit := _fields(source).get("Units"))}
    if len(found) > 1:
        (a, first), (b, second), *_ = found.items()
        raise InputError(
            f"The maps differ in their units: {a!r} for {first.name}, but {b!r} for "
            f"{second.name}. Fit all subjects in the same way."
        )
    return next(iter(found), DATA_UNITS)


def _unknown_units(sources: Sequence[Source], unit: str) -> list[str]:
    if unit == DATA_UNITS:
        return []
    unknown = [source.name for source in sources if not _fields(source).get("Units")]
    notice = f"Nothing states the unit of {listing(unknown, 5)}. Check that it is {unit!r} too."
    return [notice] if unknown else []


def _fields(source: Source) -> dict[str, Any]:
    if isinstance(source.data, Contrast):
        return {"Units": source.data.unit, "GeneratedBy": "glmfmri"}
    return read_sidecar(source.path) if source.path else {}


def find_variances(sources: Sequence[Source], given: Any) -> list[Source]:
    """The variance of each map: as given, from its `Contrast`, or from the file beside it."""
    if given is None:
        return [_variance_of(source) for source in sources]
    variances = list_sources(given)
    if len(variances) != len(sources):
        raise InputError(
            f"There are {len(sources)} maps but {len(variances)} variances. Give one for each."
        )
    for source, variance in zip(sources, variances, strict=True):
        own, other = _identity(source), _identity(variance)
        if differing := [key for key in own if own[key] != other.get(key, own[key])]:
            raise InputError(
                f"{source.name} would get the variance {variance.name}, of another "
                f"{differing[0]}. Give the variances in the order of the maps."
            )
    _refuse_other_order(sources, variances)
    return variances


def _identity(source: Source) -> dict[str, str]:
    found = {"subject": plain(source.subject)} if source.subject else {}
    entities = source.entities
    return found | {name: entities[key] for key, name in ENTITY_COLUMNS.items() if key in entities}


def _refuse_other_order(sources: Sequence[Source], variances: Sequence[Source]) -> None:
    """Paths without labels still pair up, by the words and numbers that differ between them."""

    def marks(items: Sequence[Source]) -> list[list[str]]:
        # Counted, because a number in a file's name may also stand in the folder that all share.
        words = [Counter(re.findall(r"[^\W\d_]+|\d+", str(item.path or ""))) for item in items]
        shared = reduce(and_, words)
        return [[*(own - shared).elements()] for own in words]

    of_maps, of_variances = marks(sources), marks(variances)
    if of_maps != of_variances and sorted(of_maps) == sorted(of_variances):
        k = next(k for k, own in enumerate(of_maps) if own != of_variances[k])
        raise InputError(
            f"{sources[k].name} would get the variance {variances[k].name}, but its name goes with "
            f"{variances[of_variances.index(of_maps[k])].name}. Give the variances in the order "
            "of the maps."
        )


def _variance_of(source: Source) -> Source:
    if isinstance(source.data, Contrast):
        return source
    if source.path is not None:
        name = source.path.name.replace("stat-effect", "stat-variance")
        beside = source.path.with_name(re.sub(r"(?<![a-z])cope", "varcope", name))
        if beside != source.path and beside.exists():
            return Source(beside, str(beside), beside)
    raise InputError(
        f"Mixed effects need the variance of each map, and {source.name} has no stat-variance or "
        "varcope file beside it. Give the variances, or use the method 'ols'."
    )


def read_values(
    sources: Sequence[Source],
    variances: Sequence[Source] | None,
    kept: np.ndarray,
    mask: Any,
    model: GroupModel,
) -> Values:
    """Read the maps with the indices `kept`."""
    used = [sources[index] for index in kept]
    maps = read_maps(_readable(sources, kept, "effect"), mask)
    effects = maps.values[kept] if len(maps.values) > len(kept) else maps.values
    _refuse_copies(effects, used)
    notices = [*maps.notices, *_mark_zeros(effects, used, model.zeros)]
    within = None
    if variances is not None:
        within = _in_space(_readable(variances, kept, "variance"), maps.space)
        within = within[kept] if len(within) > len(kept) else within
        notices += _require_variances(effects, within, [variances[index] for index in kept])
    if empty := [s.name for s, row in zip(used, effects, strict=True) if np.isnan(row).all()]:
        raise InputError(
            f"{listing(empty, 5)} has no data in the mask: every value is 0 or missing. Check the "
            "step that wrote it, or leave it out."
        )
    if (chance := model.chance) and used[0].entities.get("stat") == "aboveChance":
        raise InputError(f"{used[0].name} is already accuracy minus chance. Leave chance out.")
    if chance:
        effects -= chance
        notices.append(f"Chance, {chance:g}, was subtracted from every map.")
    elif chance is None and np.nanmin(effects) >= 0 and effects.shape[1] >= _ENOUGH_TO_BE_UNIQUE:
        notices.append(
            "No map has a negative value, so their mean is above 0 everywhere. If they are "
            "accuracies, give the level of chance."
        )
    unit = common_unit(used)
    return Values(effects, within, maps.space, unit, (*notices, *_unknown_units(used, unit)))


def _readable(sources: Sequence[Source], kept: np.ndarray, stat: str) -> list[Any]:
    if sources[0].stacked:
        return [sources[0].data]
    maps = [sources[index].data for index in kept]
    spaces = [cast(Space, data.space) for data in maps if isinstance(data, Contrast)]
    one_mask = all(np.array_equal(space.mask, spaces[0].mask) for space in spaces)
    return [_map_of(data, stat, one_mask) if isinstance(data, Contrast) else data for data in maps]


def _map_of(contrast: Contrast, stat: str, one_mask: bool) -> Any:
    """Plain columns under different masks go back to their places in the data, to line up."""
    space = cast(Space, contrast.space)
    if space.layout is not None:
        return contrast.image(stat)
    if one_mask:
        return getattr(contrast, stat)
    values = np.full(space.mask.shape, np.nan)
    values[space.mask] = getattr(contrast, stat)
    return values


def _in_space(maps: list[Any], space: Space) -> np.ndarray:
    if space.layout is not None:
        return np.vstack([space.to_columns(item).astype(np.float32) for item in maps])
    values = read_maps(maps).values
    if values.shape[1] != space.mask.size:
        raise InputError(
            f"The variances have {values.shape[1]} columns and the maps {space.mask.size}. Give "
            "both in the same shape."
        )
    return values[:, space.mask]


def _refuse_copies(effects: np.ndarray, sources: Sequence[Source]) -> None:
    seen: dict[int, Source] = {}
    for source, row in zip(sources, effects, strict=True):
        first = seen.setdefault(hash(row.tobytes()), source)
        if first is not source and len(np.unique(row)) >= _ENOUGH_TO_BE_UNIQUE:
            raise InputError(
                f"{first.name} and {source.name} hold the same values, so one measurement would "
                "count twice. Give each map once."
            )


def _mark_zeros(effects: np.ndarray, sources: Sequence[Source], zeros: str) -> list[str]:
    """Turn zeros that mean "outside" into NaN, in place."""
    if zeros == "data":
        return []
    for row in effects:
        _restore_zeros(row)
    if not (is_zero := effects == 0).any():
        return []
    if zeros == "auto":
        is_zero[["glmfmri" in str(_fields(source).get("GeneratedBy")) for source in sources]] = 0
        if is_zero.any() and _has_few_values_around_zero(effects):
            return [
                "The maps take few values, on both sides of 0, so their zeros count as data. If "
                "zeros mark where a subject has no data, set zeros to 'missing'."
            ]
    effects[is_zero] = np.nan
    notice = (
        f"{is_zero.sum():,} zeros in {is_zero.any(axis=1).sum()} maps count as outside the brain. "
        "If they are measurements, set zeros to 'data'."
    )
    return [notice] if is_zero.any() else []


def _restore_zeros(row: np.ndarray) -> None:
    """In a file of scaled integers, 0 becomes a constant within half a step of it."""
    sizes = np.abs(row)
    least, most = np.fmin.reduce(sizes), np.fmax.reduce(sizes)
    many = max(_BACKGROUND * len(row), _ENOUGH_TO_BE_UNIQUE)
    if 0 < least < most / _FEWEST_STEPS and np.count_nonzero(sizes == least) > many:
        row[sizes == least] = 0


def _has_few_values_around_zero(effects: np.ndarray) -> bool:
    sample = effects.ravel()[:: 1 + effects.size // _SAMPLE]
    values, counts = np.unique(sample[np.isfinite(sample) & (sample != 0)], return_counts=True)
    return len(values) > 0 and values[0] < 0 < values[-1] and counts.max() > 1 + counts.sum() / 50


def _require_variances(
    effects: np.ndarray, within: np.ndarray, sources: Sequence[Source]
) -> list[str]:
    """An effect without a positive variance cannot be weighted, and becomes missing in place."""
    if (negative := (within < 0).mean(axis=1) > 0.01).any():
        raise InputError(
            f"{sources[negative.argmax()].name} has negative values, so it is not a map of "
            "variances. Give the maps named stat-variance or varcope."
        )
    lacking = np.isfinite(effects) & ~(np.isfinite(within) & (within > 0))
    effects[lacking] = np.nan
    notice = f"{lacking.sum():,} values have no positive variance, and count as missing."
    return [notice] if lacking.any() else []
