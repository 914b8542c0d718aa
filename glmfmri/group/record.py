"""What is saved of a group analysis."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from glmfmri.group.options import GroupOptions
from glmfmri.results.provenance import AS_SAVED, Input, InputFile, Notices, Provenance, Record
from glmfmri.table import Column, Table, decimals, signed
from glmfmri.thresholds.record import InferenceRecord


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
        inputs = (source for model in self.models for source in model.inputs)
        return [source for source in inputs if isinstance(source, InputFile)]


def table_of_models(models: Iterable[GroupSummary]) -> Table:
    """A row for each contrast of these models, and below them how they were thresholded."""
    tests = {name: test for model in models for name, test in model.contrasts.items()}
    labels = dict.fromkeys(test.inference.label for test in tests.values())
    return table_of_results(tests, f"Threshold: {'; '.join(labels)}.")


def table_of_results(tests: Mapping[Any, GroupResult], caption: str = "") -> Table:
    """A row for each of these `tests`, by their names or by links to their sections."""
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
    return Table(pd.DataFrame(rows, dtype=object), caption, columns)
