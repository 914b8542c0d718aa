"""Write everything that a decoding gives."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.analyses.decoding.labellings import labellings_of, write_labellings
from glmfmri.analyses.decoding.record import Scores
from glmfmri.analyses.decoding.stored import write_decoder
from glmfmri.decoding.result import DecodingResult
from glmfmri.decoding.searchlight import SearchlightResult
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import Map, write_maps
from glmfmri.results.names import file_labels

SEARCHLIGHT_STEM = "desc-searchlight_stat-aboveChance_statmap"
"""After the prefix, the name of the map that a group analysis takes."""


class Decoded(NamedTuple):
    result: DecodingResult
    searchlight: SearchlightResult | None
    unit: str
    notices: tuple[str, ...]


def write_decoding(found: Decoded, out: Transaction, prefix: str) -> None:
    result, spheres = found.result, found.searchlight
    # Data from a plain array have no image. Their weights are in the decoder's file.
    maps = [] if result.space.layout is None else _model_maps(result, prefix, found.unit)
    if spheres is not None:
        maps += _searchlight_maps(spheres, prefix)
    scores = summarise(found, prefix).model_dump(exclude_unset=True, warnings=False)
    out.write_json(f"{prefix}decoding.json", scores)
    _write_tables(out, result, spheres, prefix)
    write_maps(out, result.space, maps)
    write_decoder(out, result.decoder, prefix)
    write_labellings(out, labellings_of(result, spheres), prefix)


def summarise(found: Decoded, prefix: str = "") -> Scores:
    """The scores and sizes of a decoding, which are the content of decoding.json."""
    fields: dict[str, Any] = _record(found.result) | {"notices": found.notices}
    if found.searchlight is not None:
        fields["searchlight"] = _searchlight_record(found.searchlight, prefix)
    return Scores(**fields)


def _record(result: DecodingResult) -> dict[str, Any]:
    task = result.task
    record: dict[str, Any] = {"accuracy": result.accuracy, "chance": result.chance}
    record |= result.measures
    if result.classes:
        record["balanced_chance"] = result.balanced_chance
    if result.p is not None:
        record |= {"p": result.p, "smallest_p": result.smallest_p, "exact": task.shuffles.exact}
    record |= {
        "permutations": len(result.null),
        "model": result.model,
        "target": task.options.target,
        "classes": [str(name) for name in result.classes],
        "patterns": len(task.rows),
        "tested": len(task.tested),
        "runs": len(task.run_names),
        "voxels": len(result.features.columns),
        "centred": task.centred,
    }
    if task.subjects is not None:
        record |= {"subjects": len(task.subject_names), "one_label_each": task.is_between}
        record["scored_within"] = task.scored_within
    if result.confusion is not None:
        record["confusion"] = result.confusion.to_numpy()
    return record | {"folds": result.folds.to_dict("records")}


def _searchlight_record(found: SearchlightResult, prefix: str) -> dict[str, Any]:
    record = {
        "map": (prefix + SEARCHLIGHT_STEM + found.space.extension).rpartition("/")[2],
        "radius_mm": found.radius,
        "model": found.model,
        "measure": found.measure,
        "chance": found.chance,
        "spheres": int(np.isfinite(found.score).sum()),
        "median_voxels": float(np.nanmedian(found.voxels)),
        "peak": float(found.score[found.peak]),
        "peak_mm": found.space.coordinates(found.peak),
        "peak_place": found.space.place(found.peak),
        "is_geodesic": bool(found.space.surfaces),
    }
    if found.p is not None:
        record |= {
            "peak_p": float(found.p[found.peak]),
            "significant": int(np.sum(found.p <= 0.05)),
        }
    return record


def _write_tables(
    out: Transaction, result: DecodingResult, spheres: SearchlightResult | None, prefix: str
) -> None:
    out.write_table(f"{prefix}predictions.tsv", result.table)
    out.write_table(f"{prefix}folds.tsv", result.folds)
    if (confusion := result.confusion) is not None:
        table = confusion.add_prefix("predicted_").reset_index()
        out.write_table(f"{prefix}confusion.tsv", table)
    if result.regions is not None:
        out.write_table(f"{prefix}desc-decoding_regions.tsv", result.regions)
    if result.null.size:
        null = {"balanced_accuracy" if result.classes else "correlation": result.null}
        null |= {"searchlight_maximum": spheres.null} if spheres else {}
        table = pd.DataFrame(null).round(12)
        if len(sides := result.task.shuffles.sides) > 1:
            table["shuffled"] = np.where(table.index < sides[0].stop, "training", "test")
        out.write_table(f"{prefix}permutations.tsv", table)


def _model_maps(result: DecodingResult, prefix: str, unit: str) -> list[Map]:
    weights = "Decoder weights on standardised voxels; a weight does not show where signal is"
    patterns = "Haufe pattern: change in the data per standard deviation of the decoder's score"
    kinds = [
        ("weight", result.weights, weights, "score per standard deviation"),
        ("pattern", result.patterns, patterns, unit),
    ]
    labels = file_labels(result.outputs)
    return [
        Map(
            f"{prefix}label-{labels[name]}_stat-{stat}_statmap",
            partial(result.space.to_image, row),
            {"Description": meaning, "Units": units, "Favours": name, "Model": result.model},
        )
        for stat, rows, meaning, units in kinds
        if rows is not None
        for name, row in zip(result.outputs, rows, strict=True)
    ]


def _searchlight_maps(found: SearchlightResult, prefix: str) -> list[Map]:
    shared = {
        "Target": found.task.options.target,
        "Classes": [str(name) for name in found.task.classes],
        "Chance": found.chance,
        "RadiusMm": found.radius,
        "Model": found.model,
    }
    units = f"{found.measure} minus chance"
    meaning = f"Held-out {units}, from the sphere around each voxel"
    maps = [
        Map(
            prefix + SEARCHLIGHT_STEM,
            found.image,
            {"Description": meaning, "Units": units} | shared,
        )
    ]
    if found.p is not None:
        sidecar = {
            "Description": "Family-wise p-value, from the best sphere of each permutation",
            "Units": "unitless",
            "Permutations": len(found.null),
            "SmallestP": found.task.shuffles.smallest_p,
        }
        stem = f"{prefix}desc-searchlightFwe_stat-p_statmap"
        maps.append(Map(stem, partial(found.image, "p"), sidecar | shared))
    return maps
