"""What is saved of a group analysis."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, NamedTuple

import pandas as pd
from pydantic import Field

from glmfmri.group.effects import Effect
from glmfmri.group.options import GroupOptions
from glmfmri.report import words
from glmfmri.report.finding import Finding
from glmfmri.results.provenance import AS_SAVED, Input, InputFile, Notices, Provenance, Record
from glmfmri.table import Column, Table, decimals, signed
from glmfmri.thresholds.record import InferenceRecord, map_finding

PEAK_VALUES = "peakValues.tsv"


class GroupResult(Record):
    """One contrast of a group model."""

    label: str
    expression: str
    kind: str
    subjects: int
    peak_z: float | None
    """The most extreme z in the direction tested."""
    peak_mm: tuple[float, float, float] | None
    inference: InferenceRecord
    effect: Effect | None = None
    """A conjunction has none, and neither has a folder of version 0.2."""
    allows_misfit: bool = False
    """Whether its p and z allow for a misfit of a mixed model's random terms."""


class GroupSummary(Record):
    """One model. `prefix` starts the names of its design, inputs, coverage and mask."""

    name: str = ""
    """In a study, its entities and first-level contrast, as in "task-faces_space-MNI: face"."""
    prefix: str
    subjects: tuple[str, ...]
    maps: int
    voxels: int
    noun: str
    """What `voxels` counts: voxels, vertices and so on."""
    unit: str
    contrasts: dict[str, GroupResult]
    notices: Notices
    inputs: list[Input]
    variances: list[Input]
    mask: Input
    components: dict[str, str] = Field(default_factory=dict)
    """For a mixed model, the name of each variance's map without its extension."""

    @property
    def files(self) -> list[InputFile]:
        """Those of the subjects' maps that were files."""
        return [source for source in self.inputs if isinstance(source, InputFile)]

    @property
    def is_of_study(self) -> bool:
        return self.prefix.endswith("_desc-model_")

    @property
    def start(self) -> str:
        """How the names of its contrasts' files start."""
        return self.prefix.rpartition("contrast-")[0] if self.is_of_study else self.prefix

    def __repr__(self) -> str:
        return f"<GroupSummary: {len(self.subjects)} subjects; {', '.join(self.contrasts)}>"


class GroupRecord(Provenance):
    options: Annotated[GroupOptions, AS_SAVED]
    table: Input
    name: str = ""
    """That of its table [groups.NAME], if it has one."""
    models: list[GroupSummary]
    first_level: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """In a study, the settings behind each of the subjects' maps, by its name."""
    first_level_methods: str = ""
    """How the subjects' maps were made, if glmfmri made them all alike."""
    group_sizes: dict[str, dict[str, dict[str, int]]] = Field(default_factory=dict)
    """By model, factor between subjects and level, the number of subjects."""

    @property
    def files(self) -> list[InputFile]:
        """The subjects' maps."""
        return [file for model in self.models for file in model.files]


class NamedTest(NamedTuple):
    """One contrast or conjunction of a group analysis, as a report calls it."""

    model: GroupSummary
    name: str
    result: GroupResult
    title: str
    """That of its section."""
    words: str
    expression: str
    """What its sign is that of."""

    @property
    def finding(self) -> Finding:
        result, model = self.result, self.model
        peak = words.peak(result.peak_z, None, result.peak_mm)
        row = map_finding(result.inference, self.title, self.words, model.noun, peak, model.mask)
        return row._replace(subjects=result.subjects)


def named_tests(record: GroupRecord) -> Iterator[NamedTest]:
    """Every test. Titles name the hemisphere, or whatever else tells two of one name apart."""
    starts = {model.start: set(model.start.strip("_").split("_")) for model in record.models}
    for model in record.models:
        own = " ".join(sorted(starts[model.start] - set.intersection(*starts.values())))
        measure, ending = model.name.partition(": ")[2], f" ({own})" if own else ""
        measure = "" if record.options.within else measure
        written = record.first_level.get(measure, {}).get("expression")
        for name, result in model.contrasts.items():
            effect = result.effect or Effect(words=result.expression, expression=result.expression)
            kind, (tested, expression) = "Contrast", effect.of(measure, written, record.options)
            if parts := result.inference.conjunction_of:
                kind, expression = "Conjunction", "every effect"
                tested = f"the conjunction of {words.joined(parts)}"
            title = f"{kind}: {name}{ending}"
            yield NamedTest(model, name, result, title, tested + ending, expression)


def table_of_models(models: Iterable[GroupSummary]) -> Table:
    """A row for each contrast of these models, and below them how they were thresholded."""
    tests = {name: test for model in models for name, test in model.contrasts.items()}
    labels = dict.fromkeys(test.inference.label for test in tests.values())
    rows = [
        {
            "contrast": name,
            "tested": " & ".join(test.inference.conjunction_of) or test.expression,
            "test": test.kind,
            "subjects": test.subjects,
            "z": test.peak_z,
            "place": test.peak_mm and ", ".join(map(signed, test.peak_mm)),
            "surviving": test.inference.surviving,
            "clusters": test.inference.clusters,
        }
        for name, test in tests.items()
    ]
    columns = {"z": decimals("Peak z", 2), "place": Column("At x, y, z (mm)")}
    return Table(pd.DataFrame(rows, dtype=object), f"Threshold: {'; '.join(labels)}.", columns)
