"""The chapter of a decoding."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.analyses import methods
from glmfmri.report import results, words
from glmfmri.report.brains import Scene, draw_map, scene_of
from glmfmri.report.colours import Overlay
from glmfmri.report.decoding_charts import plot_confusion, plot_folds, plot_null
from glmfmri.report.page import Block, Chapter, Note, Plot, Section, Table
from glmfmri.results.saved import Saved

_MOST_REGIONS = 20
_PATTERN = "_stat-pattern_statmap.json"


def decoding_chapter(saved: Saved, title: str, known: Scene | None) -> Chapter:
    """`known` is the scene of the same subject's fit, which has a mean image."""
    prefix, provenance = saved.prefix_of("decoding.json"), saved.provenance
    record = saved.json(f"{prefix}decoding.json")
    patterns = [name for name in saved.files if name.endswith(_PATTERN)]
    sections = [Section("Held-out predictions", partial(_scores, saved, prefix, record))]
    if saved.has(regions := f"{prefix}desc-decoding_regions.tsv"):
        sections.append(Section("Regions", partial(_regions, saved, regions)))
    if "searchlight" in record:
        spheres = partial(_searchlight, saved, prefix, record["searchlight"], known)
        sections.append(Section("Searchlight", spheres))
    shown = patterns[: results.MOST_MAPS]
    sections.append(Section("Patterns", partial(_patterns, saved, shown, known)))
    return Chapter(
        title,
        f"Predicting {record['target']} from {record['patterns']:,} patterns of "
        f"{record['voxels']:,} features, in {words.count(record['runs'], 'run')}.",
        sections,
        methods.of_decoding(provenance, record),
        notices=[*record["notices"], *results.left_out(len(patterns))],
        facts={"Options": words.settings(provenance["options"]), **words.software(provenance)},
    )


def _headline(record: dict[str, Any]) -> str:
    if record["classes"]:
        balanced, plain = (
            f"{record[kind + 'accuracy']:.3f}, where chance is {record[kind + 'chance']:.3f}"
            for kind in ("balanced_", "")
        )
        text = f"Balanced accuracy {balanced}." + f" Plain accuracy {plain}." * (plain != balanced)
    else:
        correlation, r2 = (words.number(record[key], 3) for key in ("correlation", "r2"))
        text = f"Correlation within runs {correlation}, where chance is 0. R² {r2}."
    if "p" not in record:
        return f"{text} There is no p-value, as no permutations were asked for."
    least = ", the smallest that they can give" * (record["p"] <= record["smallest_p"])
    return f"{text} p = {record['p']:.3g} from {record['permutations']:,} permutations{least}."


def _scores(saved: Saved, prefix: str, record: dict[str, Any]) -> Iterator[Block]:
    yield Note(_headline(record), "lead")
    folds, chance = pd.DataFrame(record["folds"]), record.get("balanced_chance", 0.0)
    caption = "Folds share training data, so their spread is no standard error."
    yield Plot("folds", caption, partial(plot_folds, folds, chance))
    if "p" in record:
        measure = "balanced_accuracy" if record["classes"] else "correlation"
        nulls = saved.table(f"{prefix}permutations.tsv", text=["shuffled"])
        label = measure.replace("_", " ").capitalize()
        for side, null in nulls.groupby("shuffled") if "shuffled" in nulls else [("all", nulls)]:
            caption = f"The whole validation, with {side} labels shuffled within runs."
            draw = partial(plot_null, null[measure], record[measure], label)
            yield Plot("null" if side == "all" else f"null-{side}", caption, draw)
    if "confusion" in record:
        confusion = pd.DataFrame(record["confusion"], record["classes"], record["classes"])
        caption = "The confusion matrix: counts of held-out patterns."
        yield Plot("confusion", caption, partial(plot_confusion, confusion))


def _regions(saved: Saved, name: str) -> Iterator[Block]:
    table = saved.table(name, text=["region"])
    measure = "correlation" if "correlation" in table else "balanced_accuracy"
    best = table.sort_values(measure, ascending=False).head(_MOST_REGIONS)
    tests = {"p": "p, uncorrected", "p_fwe": "Family-wise p"}
    tests = {key: title for key, title in tests.items() if key in table}
    rows = [
        [row["region"], words.number(row["voxels"]), words.number(row[measure], 3)]
        + [words.p_value(row[key]) for key in tests]
        for row in best.to_dict("records")
    ]
    header = ["Region", "Features", measure.replace("_", " ").capitalize(), *tests.values()]
    yield Table(header, rows, f"The best {len(best)} of the {len(table)} regions in {name}.")


def _searchlight(
    saved: Saved, prefix: str, found: dict[str, Any], known: Scene | None
) -> Iterator[Block]:
    scene, above = scene_of(
        saved.image(f"{prefix}desc-searchlight_stat-aboveChance_statmap"), known
    )
    text = (
        f"The best {found['measure']} of {found['spheres']:,} spheres is {found['peak']:.3f}, at "
        f"{words.place(found['peak_mm'])} mm; chance is {found['chance']:.3f}."
    )
    overlay, caption = Overlay(above, f"{found['measure'].capitalize()} − chance"), ""
    if "significant" in found:
        p = saved.values(f"{prefix}desc-searchlightFwe_stat-p_statmap", scene.space)
        overlay = replace(overlay, survives=p <= np.float32(0.05))
        text += f" At a family-wise p ≤ 0.05, {found['significant'] or 'none'} of them survive."
    if not overlay.is_thresholded:
        caption = "Not thresholded: chance alone puts some spheres well above zero."
    yield Note(text, "lead")
    yield from results.map_blocks(scene, overlay, "map", caption)


def _patterns(saved: Saved, sidecars: list[str], known: Scene | None) -> Iterator[Block]:
    yield Note(
        "Haufe patterns show where the decoded signal is, which the decoder's weights do not. They "
        "come from one model of all the training patterns, and are not tested."
    )
    for name in sidecars:
        about, path = saved.json(name), saved.image(name.removesuffix(".json"))
        known, values = scene_of(path, known)
        draw = partial(draw_map, known, Overlay(values, f"Pattern ({about['Units']})"), glass=False)
        yield Plot(about["Favours"], f"The pattern of {about['Favours']}. {known.caption}", draw)
