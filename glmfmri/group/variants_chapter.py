"""The chapter that shows how each group test fares under a study's variants."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from glmfmri.engine.layout import MAIN
from glmfmri.engine.step import OnPage
from glmfmri.errors import counted
from glmfmri.group.variants import KEYS, VariantsRecord
from glmfmri.io.entities import parse_entities
from glmfmri.report import words
from glmfmri.report.blocks import map_blocks
from glmfmri.report.brains import Scene
from glmfmri.report.colours import Overlay
from glmfmri.report.page import Block, Chapter, Note, Plot, Section
from glmfmri.report.style import FONT, GREY, WIDTH, label_axes, literal, new_figure, place, room_for
from glmfmri.results.saved import Saved
from glmfmri.table import Column, Table, decimals, p_value

_MOST_REGIONS, _MOST_TESTS = 12, 24
_AGREEMENT = {
    "surviving": decimals("Surviving", 0),
    "correlation": decimals("Correlation of z with the main map", 2),
    "overlap": decimals("Overlap (Dice)", 2),
}


def variants_chapter(saved: Saved, where: OnPage) -> Chapter:
    """The list of variants, and a section for each test, with those of the main model first."""
    record = saved.record(VariantsRecord)
    table = saved.table("variants.tsv", ["variant", *KEYS, "region"])
    by_test = table.fillna(dict.fromkeys(KEYS, "")).groupby(KEYS, sort=False)
    tests = sorted(by_test, key=lambda test: MAIN not in {*test[1]["variant"]})
    shares = {key: (file, meshes) for key, file, meshes in record.shares}
    changes = pd.DataFrame(record.changes.items(), columns=["variant", "changes"])
    caption = f"variants.tsv has all {counted(len(tests), 'test')}, with every region."
    sections = [Section("What each variant changes", lambda: [Table(changes, caption)])]
    has_scopes = table["scope"].nunique(dropna=False) > 1
    for key, rows in tests[:_MOST_TESTS]:
        analysis, scope, measure, test = key
        where_from = [analysis, scope.replace("_", " ") if has_scopes else ""]
        title = ", ".join(filter(None, [f"{measure}: {test}", *where_from]))
        blocks = partial(_in_places, rows, [MAIN, *record.changes])
        if rows["region"].isna().all():
            blocks = partial(_in_maps, rows, saved, *shares.get(key, ("", [])))
        sections.append(Section(title, blocks))
    described = "; ".join(f"{name} ({text})" for name, text in record.changes.items())
    variants = counted(len(record.changes), "variant")
    methods = (
        f"To check the main model's results, the analysis was repeated in {variants}: {described}."
    )
    summary = f"The main model is the result. It is shown here beside {variants}."
    return Chapter(where.title, summary, sections, methods, facts=words.software(record))


def _in_maps(rows: pd.DataFrame, saved: Saved, file: str, meshes: list[str]) -> Iterator[Block]:
    yield Table(rows[["variant", "subjects", *_AGREEMENT]], columns=_AGREEMENT)
    if not file:
        yield Note("The main model has no such test.")
        return
    space = saved.space_of(file)
    shares = space.to_columns(saved.path(file))
    if not shares.any():
        yield Note("Nothing survives under any of these models.")
        return
    present = tuple(path for path in map(Path, meshes) if path.is_file())
    scene = Scene(space, None, parse_entities(file).get("space"), present)
    overlay = Overlay(shares, "Share", shares > 0, cmap=colormaps["viridis"], limits=(0, 1))
    caption = "The share of the models in which each place survives. Identical ones count once."
    yield from map_blocks(scene, overlay, "share of variants", caption)


def _in_places(rows: pd.DataFrame, variants: Sequence[str]) -> Iterator[Block]:
    """The main model's clearest regions stand first, so that no variant decides what is shown."""
    ranked = rows.assign(is_variant=rows["variant"] != MAIN).sort_values(["is_variant", "p"])
    regions = list(ranked["region"].unique()[:_MOST_REGIONS])
    shown = rows[rows["region"].isin(regions)]
    if shown["effect"].notna().any():  # an F test has none
        caption = "Each model's effect with its 95% interval. The main model is black."
        yield Plot("effects of variants", caption, partial(_plot, shown, regions, variants))
    p = shown.pivot_table("p_fwe", "region", "variant", sort=False).reindex(regions)
    columns = {name: Column(name, p_value) for name in p}
    yield Table(p.rename_axis("Region ").reset_index(), "Family-wise p under each model.", columns)


def _plot(rows: pd.DataFrame, regions: Sequence[str], variants: Sequence[str]) -> Figure:
    """A band for each region, with a line in it for each variant."""
    labels, names = [literal(name, 44) for name in regions], [literal(name) for name in variants]
    left, right = room_for(labels) + 0.1, room_for(names) + 0.6
    height = max(len(regions) * (0.15 + 0.11 * len(variants)), 0.22 * len(variants))
    figure = new_figure(WIDTH, height + 0.6)
    axes = place(figure, left, 0.5, WIDTH - left - right, height)
    axes.axvline(0, color=GREY, linewidth=0.8)
    offsets = np.linspace(-0.4, 0.4, len(variants) + 2)[1:-1]
    for number, variant in enumerate(variants):
        own = rows[rows["variant"] == variant]
        places = pd.Index(regions).get_indexer(own["region"]) + offsets[number]
        colour = "black" if variant == MAIN else colormaps["tab10"]((number - 1) % 10)
        reach = own["ci_high"] - own["effect"]
        look = {"fmt": "o", "markersize": 4, "color": colour, "label": names[number]}
        axes.errorbar(own["effect"], places, xerr=reach, **look)  # type: ignore[arg-type]
    axes.set_ylim(len(regions) - 0.5, -0.5)
    axes.set_yticks(range(len(regions)), labels)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, borderpad=0, fontsize=FONT)
    label_axes(axes, "Effect")
    return figure
