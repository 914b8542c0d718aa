"""The chapter of a group analysis."""

import os
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from glmfmri.engine.current import jobs_behind
from glmfmri.engine.step import OnPage
from glmfmri.errors import counted
from glmfmri.glm.group.agreement import FEWEST_VOXELS, flags
from glmfmri.group.effect_plot import TEXT_COLUMNS, effect_plot
from glmfmri.group.methods import MISFIT_NOTE, group_methods
from glmfmri.group.record import PEAK_VALUES, GroupRecord, GroupSummary, NamedTest, named_tests
from glmfmri.io.entities import parse_entities
from glmfmri.report import words
from glmfmri.report.brains import Scene, draw_map
from glmfmri.report.charts import plot_agreement
from glmfmri.report.colours import Overlay
from glmfmri.report.designs import plot_design
from glmfmri.report.page import Block, Chapter, Note, Plot, Section
from glmfmri.results.saved import Saved
from glmfmri.table import Link, Table, decimals
from glmfmri.thresholds import blocks

_FAR_SDS = 3.5
_FEWEST_MAPS = 6
_LEAST_SPREAD = 0.05
_DEEPEST = 4  # folders from a map up to its subject's page
_OF_INPUTS = {
    "correlation": decimals("Correlation", 2),
    "scale": decimals("Size", 2),
    "coverage": decimals("Coverage", 2),
}


class _Model:
    """`about` is the model's part of the `record`, and `home` the folder of the page."""

    def __init__(self, saved: Saved, record: GroupRecord, about: GroupSummary, home: Path) -> None:
        self.saved, self.record, self.about, self.home = saved, record, about, home
        self.inputs = saved.table(f"{about.prefix}inputs.tsv", text=["participant_id", "map"])
        has_enough = about.voxels >= FEWEST_VOXELS
        self.remarks = remarks(self.inputs) if has_enough else [""] * len(self.inputs)

    @cached_property
    def scene(self) -> Scene:
        prefix, meshes = self.about.prefix, blocks.meshes_of(self.record.options)
        name = parse_entities(prefix or words.file_name(self.about.inputs[0])).get("space")
        return Scene(self.saved.space(prefix), None, name, meshes)

    def link(self, subject: str, source: str) -> Link | str:
        """To the subject's own report. Outside a study, only if there is one."""
        if self.about.is_of_study:  # it may be drawn after this page
            return Link(subject, quote(f"./{subject}.html"))
        pages = []
        for path in (file.path for file in self.about.files):
            if str(path).endswith(source.lstrip("./")):
                if path.parent != self.home.absolute():
                    pages.append(path.with_name("report.html"))
                pages += [folder / f"{subject}.html" for folder in path.parents[:_DEEPEST]]
        for page in filter(os.path.isfile, pages):
            return Link(subject, quote(f"./{Path(os.path.relpath(page, self.home)).as_posix()}"))
        return subject


def remarks(inputs: pd.DataFrame) -> list[str]:
    """Why each map of inputs.tsv stands out, or nothing.

    Beside the group model's own flags, a map stands out if its correlation is 3.5 robust SDs below
    the median and under half of it, on Fisher's scale, or if its size is that far from the median
    and over twice or under half of it.
    """
    is_odd = {name: odd.to_numpy() for name, odd in flags(inputs).items()}
    if len(inputs) >= _FEWEST_MAPS:
        fisher = np.arctanh(inputs["correlation"].clip(-0.999, 0.999))
        size = np.log(inputs["scale"].clip(lower=1e-9))
        is_off = (_robust_z(size).abs() > _FAR_SDS) & (size.abs() > np.log(2))
        is_low = (_robust_z(fisher) < -_FAR_SDS) & (fisher < fisher.dropna().median() / 2)
        is_odd["low agreement"] = is_low & ~is_odd["opposite sign"]
        is_odd["unusual size"] = is_off & ~is_odd["other units"]
    return [", ".join(name for name, odd in is_odd.items() if odd[k]) for k in range(len(inputs))]


def _robust_z(values: pd.Series) -> pd.Series:
    deviations = values - values.dropna().median()
    return deviations / max(1.4826 * deviations.dropna().abs().median(), _LEAST_SPREAD)


def group_chapter(saved: Saved, place: OnPage) -> Chapter:
    record = saved.record(GroupRecord)
    models = {about.prefix: _Model(saved, record, about, place.home) for about in record.models}
    tests = list(named_tests(record))
    drawn = sorted(tests[: blocks.MOST_MAPS], key=lambda t: bool(t.result.inference.conjunction_of))
    sections = [Section(t.title, partial(_contrast, models[t.model.prefix], t)) for t in drawn]
    alerts = _warned(record)
    for model in models.values():
        first = next(test for test in tests if test.model is model.about)
        of = f" of {first.title.partition(': ')[2]}" if len(models) > 1 else ""
        named = zip(model.inputs["participant_id"], model.remarks, strict=True)
        if odd := [*dict.fromkeys(f"{subject} ({why})" for subject, why in named if why)]:
            alerts.append(
                f"Some maps{of} stand out from the rest: {words.joined(odd)}. Check their own "
                "results. They are still in the model."
            )
        if first in drawn:
            sections.append(Section(f"Subjects{of}", partial(_subjects, model), bool(odd), True))
            design = partial(_design, model)
            sections.append(Section(f"Design and coverage{of}", design, False, is_check=True))
    sidecars = [saved.json(f"{t.result.inference.start}_stat-effect_statmap.json") for t in tests]
    notices = record.notices or [text for about in record.models for text in about.notices]
    sizes = words.span(len(about.subjects) for about in record.models)
    return Chapter(
        place.title,
        f"{sizes} subjects, {counted(len(tests), 'contrast')}.",
        sections,
        group_methods(record, sidecars),
        alerts,
        [*notices, *blocks.left_out(len(tests))],
        facts={"Options": words.settings(record.options), **words.software(record)},
    )


def _warned(record: GroupRecord) -> list[str]:
    """Subjects whose own fits gave a warning, where those fits can still be found."""
    # A fit's maps differ only in their contrast, so one of them is enough.
    paths = {str(file.path).rpartition("contrast-")[0]: file.path for file in record.files}
    warned = []
    for path, job in jobs_behind(paths.values()).items():
        if job.provenance.get("warnings"):
            subject = parse_entities(path.name).get("sub")
            warned.append(f"sub-{subject}" if subject else path.parent.name)
    names = words.joined(dict.fromkeys(warned))
    warning = f"The first-level checks gave warnings for {names}. Read their reports."
    return [warning] if warned else []


def _contrast(model: _Model, test: NamedTest) -> list[Block]:
    """The outcome, the map, the subjects' values at its peak if anything survives, and tables."""
    saved, result, about = model.saved, test.result, model.about
    z = saved.values(f"{result.inference.start}_stat-z_statmap", model.scene.space)
    legend = test.words, test.expression, about.mask, result.effect.per if result.effect else ""
    shown = [*blocks.thresholded_blocks(saved, model.scene, result.inference, z, *legend)]
    has_peak = result.inference.surviving and result.inference.size_test != "within"
    if has_peak and result.effect and result.effect.across:
        values = saved.table(about.prefix + PEAK_VALUES, TEXT_COLUMNS)
        place = f"the peak at {words.place(result.peak_mm)} mm" if result.peak_mm else "the peak"
        of_test = values[values["test"] == test.name]
        shown.insert(2, effect_plot(of_test, result.effect, test.words, about.unit, place))
    if result.allows_misfit:
        shown.insert(sum(not isinstance(block, Table) for block in shown), Note(MISFIT_NOTE))
    return shown


def _subjects(model: _Model) -> Iterator[Block]:
    inputs, flagged = model.inputs, np.array(model.remarks) != ""
    caption = "How each map compares with those of the other subjects."
    if flagged.any():
        caption += " Diamonds mark those that stand out."
    yield Plot("agreement", caption, partial(plot_agreement, inputs, flagged))
    columns = {
        "row": range(1, len(inputs) + 1),
        "subject": list(map(model.link, inputs["participant_id"], inputs["map"])),
        **inputs[list(_OF_INPUTS)],
        "stands_out_for": [remark or None for remark in model.remarks],
    }
    caption = (
        "Each map's correlation with the others' mean, its size relative to the median, and the "
        "share of the locations that it has."
    )
    yield Table(pd.DataFrame(columns), caption, _OF_INPUTS, flagged=[*flagged], is_sortable=True)


def _design(model: _Model) -> Iterator[Block]:
    saved, scene = model.saved, model.scene
    design = saved.table(f"{model.about.prefix}design.tsv", text=["participant_id"])
    design = design.set_index("participant_id")
    if design.shape[1] > 1:
        yield Plot("design", "The design matrix, a row for each map.", partial(plot_design, design))
    else:
        yield Note(f"The design is one column of ones: the mean of {len(design)} maps.")
    counts = saved.values(f"{model.about.prefix}stat-coverage_statmap", scene.space)
    subjects = len(model.about.subjects)
    caption = (
        f"Coverage: all {subjects} subjects have data at {np.sum(counts == subjects):,} of the "
        f"{len(counts):,} {scene.space.noun}."
    )
    overlay = Overlay(counts, "Subjects with data", is_count=True)
    yield Plot("coverage", caption, partial(draw_map, scene, overlay, glass=False))
