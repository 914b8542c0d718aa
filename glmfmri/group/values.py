"""Subjects' maps as rows of numbers in one unit, with NaN wherever a subject has no data."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glmfmri.design.cells import in_natural_order
from glmfmri.errors import InputError, listing
from glmfmri.glm import Contrast
from glmfmri.glm.imbalance import group_warnings
from glmfmri.glm.units import DATA_UNITS
from glmfmri.group.options import GroupModel
from glmfmri.group.sources import ENTITY_COLUMNS, MapSource, list_sources
from glmfmri.group.table import bare_label
from glmfmri.io.maps import read_maps
from glmfmri.io.memory import NUMBA_BYTES
from glmfmri.io.regions.masking import mask_for_reading
from glmfmri.io.series import open_stack
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, thread_count

if TYPE_CHECKING:
    from glmfmri.group.fit import GroupPlan

_SAMPLE = 100_000
_ENOUGH_TO_BE_UNIQUE = 20
_NULL_MAP_BYTES = 200  # for each column and thread


def common_unit(sources: Sequence[MapSource]) -> str:
    """The unit that the maps' sidecars state, if any does. They must agree."""
    by_unit = {str(unit): source for source in sources if (unit := source.fields.get("Units"))}
    if len(by_unit) > 1:
        (a, first), (b, second), *_ = by_unit.items()
        raise InputError(
            f"The maps differ in their units: {a!r} for {first.name}, but {b!r} for "
            f"{second.name}. Fit all subjects in the same way."
        )
    return next(iter(by_unit), DATA_UNITS)


def _unknown_units(sources: Sequence[MapSource]) -> list[Notice]:
    unit = common_unit(sources)
    unknown = [source.name for source in sources if not source.fields.get("Units")]
    text = f"Nothing states the unit of {listing(unknown, 5)}. Check that it is {unit!r} too."
    return [Notice("unknown_unit", text, "warning")] if unknown and unit != DATA_UNITS else []


def find_variances(
    sources: Sequence[MapSource], given: Any, in_order: bool = False
) -> list[MapSource]:
    """The variance of each map: as given, from its `Contrast`, or from the file beside it."""
    if given is None:
        return [_variance_of(source) for source in sources]
    variances = list_sources(given)
    if len(variances) != len(sources):
        raise InputError(
            f"There are {len(sources)} maps but {len(variances)} variances. Give one for each."
        )
    for source, variance in zip(sources, variances, strict=True):
        of_map, of_variance = _identity(source), _identity(variance)
        if differing := [key for key in of_map if of_map[key] != of_variance.get(key, of_map[key])]:
            raise InputError(
                f"{source.name} would get the variance {variance.name}, of another "
                f"{differing[0]}. Give the variances in the order of the maps."
            )
    are_named = len({tuple(_identity(source).items()) for source in variances}) == len(variances)
    are_files = all(source.path for source in (*sources, *variances))
    if are_files and not (are_named or in_order) and _ranks(sources) != _ranks(variances):
        raise InputError(
            "The maps and the variances sort differently by name, so they may be paired wrongly. "
            "Give the variances in the order of the maps. If you have checked that, set in_order."
        )
    return variances


def _identity(source: MapSource) -> dict[str, str]:
    who = {"subject": bare_label(source.subject)} if source.subject else {}
    entities = source.entities
    return who | {name: entities[key] for key, name in ENTITY_COLUMNS.items() if key in entities}


def _ranks(sources: Sequence[MapSource]) -> list[int]:
    paths = [str(source.path) for source in sources]
    return [*map(in_natural_order(paths).index, paths)]


def _variance_of(source: MapSource) -> MapSource:
    if isinstance(source.data, Contrast):
        return source
    if source.path is not None:
        name = source.path.name.replace("stat-effect", "stat-variance")
        beside = source.path.with_name(re.sub(r"(?<![a-z])cope", "varcope", name))
        if beside != source.path and beside.exists():
            return MapSource(beside, str(beside), beside)
    raise InputError(
        f"Mixed effects need the variance of each map, and {source.name} has no stat-variance or "
        "varcope file beside it. Give the variances, or use the method 'ols'."
    )


def read_values(
    plan: "GroupPlan", notices: list[str], progress: Progress
) -> tuple[np.ndarray, np.ndarray | None, Space]:
    """The effects and any variances, as float32 (maps, columns), and where the columns lie."""
    used, variances, model = plan.sources, plan.variances, plan.model
    images, rows = _images(used, "effect")
    mask, of_mask = mask_for_reading(plan.mask, images[0], getattr(model, "mesh", ()))
    peak = partial(_peak_memory, model, variances is not None)
    maps = read_maps(images, mask, used[0].volume is not None, progress, peak)
    effects = _take(maps.values, rows, len(images))
    _refuse_copies(effects, used)
    notices += [*of_mask, *maps.notices, *mark_zeros(effects, used, model.zeros)]
    within = None
    if variances is not None:
        images, rows = _images(variances, "variance")
        within = _take(_in_space(images, maps.space), rows, len(images))
        notices += _require_variances(effects, within, variances)
    if empty := [s.name for s, row in zip(used, effects, strict=True) if np.isnan(row).all()]:
        raise InputError(
            f"{listing(empty, 5)} has no data in the mask: every value is 0 or missing. Check the "
            "step that wrote it, or leave it out."
        )
    if (chance := model.chance) and used[0].entities.get("stat") == "aboveChance":
        raise InputError(f"{used[0].name} is already accuracy minus chance. Leave chance out.")
    if chance:
        effects -= chance
        notices.append(Notice("chance", f"Chance, {chance:g}, was subtracted from every map."))
    elif chance is None and np.nanmin(effects) >= 0 and effects.shape[1] >= _ENOUGH_TO_BE_UNIQUE:
        text = (
            "No map has a negative value, so their mean is above 0 everywhere. If they are "
            "accuracies, give the level of chance."
        )
        notices.append(Notice("no_negative_values", text, "warning"))
    measured = [source for source in used if source.fields.get("Imbalances") and not source.volume]
    notices += group_warnings([(s.subject, s.condition, s.fields["Imbalances"]) for s in measured])
    notices += _unknown_units(used)
    return effects, within, maps.space


def _peak_memory(model: GroupModel, is_mixed: bool, maps: int, columns: int) -> float:
    """Bytes that the fit holds, and the tests, if `model` is among options that ask for some."""
    per_column = maps * (13 if is_mixed else 7)
    if getattr(model, "permutations", 0):  # which work on copies in float64
        per_column += 10 * maps + _NULL_MAP_BYTES * thread_count()
    return columns * per_column + (NUMBA_BYTES if getattr(model, "tfce", False) else 0)


def _images(sources: Sequence[MapSource], stat: str) -> tuple[list[Any], np.ndarray]:
    """What to read, and for each source the number of its image and of its volume there."""
    maps: list[Any] = []
    places = []
    for source in sources:
        if not (maps and source.volume and source.data is maps[-1]):
            maps.append(source.data)
        places.append((len(maps) - 1, source.volume or 0))
    spaces = [cast(Space, data.space) for data in maps if isinstance(data, Contrast)]
    one_mask = all(np.array_equal(space.mask, spaces[0].mask) for space in spaces)
    return [_map_of(data, stat, one_mask) for data in maps], np.array(places)


def _take(values: np.ndarray, places: np.ndarray, n_images: int) -> np.ndarray:
    """The rows of `values` at the `places` of `_images`, with no copy if that is all of them."""
    rows = places[:, 0] * (len(values) // n_images) + places[:, 1]
    return values if np.array_equal(rows, np.arange(len(values))) else values[rows]


def _map_of(data: Any, stat: str, one_mask: bool) -> Any:
    """A contrast's plain columns go back to their places in the data, if masks differ."""
    if not isinstance(contrast := data, Contrast):
        return data
    space = cast(Space, contrast.space)
    if space.layout is not None:
        return contrast.image(stat)
    if one_mask:
        return getattr(contrast, stat)
    values = np.full(contrast.effect.shape[:-1] + space.mask.shape, np.nan)
    values[..., space.mask] = getattr(contrast, stat)
    return values


def _in_space(maps: list[Any], space: Space) -> np.ndarray:
    if space.layout is not None:
        return np.vstack([space.to_columns(item).astype(np.float32) for item in maps])
    values = read_maps(maps, several_each=True).values
    if values.shape[1] != space.mask.size:
        raise InputError(
            f"The variances have {values.shape[1]} columns and the maps {space.mask.size}. Give "
            "both in the same shape."
        )
    return values[:, space.mask]


def _refuse_copies(effects: np.ndarray, sources: Sequence[MapSource]) -> None:
    seen: dict[int, MapSource] = {}
    for source, row in zip(sources, effects, strict=True):
        first = seen.setdefault(hash(row.tobytes()), source)
        if first is not source and len(np.unique(row)) >= _ENOUGH_TO_BE_UNIQUE:
            raise InputError(
                f"{first.name} and {source.name} hold the same values, so one measurement would "
                "count twice. Give each map once."
            )


def mark_zeros(effects: np.ndarray, sources: Sequence[MapSource], zeros: str) -> list[Notice]:
    """Turn zeros that mean "outside" into NaN, in place."""
    if zeros == "data":
        return []
    is_zero, stored_zeros = np.zeros(effects.shape, bool), {}
    for marks, row, source in zip(is_zero, effects, sources, strict=True):
        if zeros == "missing" or "glmfmri" not in str(source.fields.get("GeneratedBy")):
            if id(source.data) not in stored_zeros:
                stored_zeros[id(source.data)] = _stored_zero(source)
            marks[:] = row == stored_zeros[id(source.data)]
    if not is_zero.any():
        return []
    if zeros == "auto" and _has_few_values_around_zero(effects, is_zero):
        text = (
            "The maps take few values, on both sides of 0, so their zeros count as data. If zeros "
            "mark where a subject has no data, set zeros to 'missing'."
        )
        return [Notice("zeros_are_data", text)]
    effects[is_zero] = np.nan
    text = (
        f"{is_zero.sum():,} zeros in {is_zero.any(axis=1).sum()} maps count as outside the brain. "
        "If they are measurements, set zeros to 'data'."
    )
    return [Notice("zeros_are_missing", text)]


def _stored_zero(source: MapSource) -> np.float32:
    """What 0 reads back as. A file of scaled integers holds only the step that is nearest to it."""
    if isinstance(source.data, Contrast):
        return np.float32(0)
    stack = open_stack(source.data, "map")
    return np.float32(round(-stack.intercept / stack.slope) * stack.slope + stack.intercept)


def _has_few_values_around_zero(effects: np.ndarray, is_zero: np.ndarray) -> bool:
    """Whether the maps have both signs, and one value besides 0 fills 2% of them."""
    step = 1 + effects.size // _SAMPLE
    sample = effects.ravel()[::step][~is_zero.ravel()[::step]]
    values, counts = np.unique(sample[np.isfinite(sample) & (sample != 0)], return_counts=True)
    return len(values) > 0 and values[0] < 0 < values[-1] and counts.max() > 1 + counts.sum() / 50


def _require_variances(
    effects: np.ndarray, within: np.ndarray, sources: Sequence[MapSource]
) -> list[Notice]:
    """An effect without a positive variance cannot be weighted, and becomes missing in place."""
    if (negative := (within < 0).mean(axis=1) > 0.01).any():
        raise InputError(
            f"{sources[negative.argmax()].name} has negative values, so it is not a map of "
            "variances. Give the maps named stat-variance or varcope."
        )
    lacking = np.isfinite(effects) & ~(np.isfinite(within) & (within > 0))
    effects[lacking] = np.nan
    notice = f"{lacking.sum():,} values have no positive variance, and count as missing."
    return [Notice("no_variance", notice)] if lacking.any() else []
