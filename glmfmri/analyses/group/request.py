"""A group model with its contrasts, all checked before any map is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glmfmri.analyses.group.fit import GroupPlan
from glmfmri.analyses.group.options import GroupOptions
from glmfmri.errors import ContrastError, NotEstimableError
from glmfmri.glm.expressions import split_named
from glmfmri.glm.group.hypothesis import (
    Hypothesis,
    default_contrasts,
    read_group_contrast,
)
from glmfmri.io.entities import Entities, spell
from glmfmri.notices import Notice


@dataclass(frozen=True)
class GroupRequest:
    plan: GroupPlan
    hypotheses: Mapping[str, Hypothesis]
    options: GroupOptions
    notices: tuple[str, ...]
    entities: Entities = field(default_factory=dict)
    """In a study, the task and space, which start the names of the model's files."""
    first_level: str = ""
    """In a study, the name of the subjects' maps."""

    @property
    def name(self) -> str:
        return f"{spell(self.entities)}: {self.first_level}" if self.first_level else ""


class GroupTable(GroupOptions):
    """The table [group]."""

    mask: Path | None = None
    """Test only these voxels. The subjects' own maps stay whole."""


@dataclass(frozen=True)
class GroupModels:
    """The models of one job: one for the command, and one for each first-level map in a study."""

    requests: Sequence[GroupRequest]
    options: GroupOptions
    notices: Sequence[str] = ()
    recorded: Mapping[str, Any] = field(default_factory=dict)
    """Further fields for the record."""


def request_group(plan: GroupPlan, options: GroupOptions) -> GroupRequest:
    """Read the contrasts. With none given, a term that cannot be tested is only a notice."""
    named = {}
    for name, expression in map(split_named, options.contrasts):
        if name in named:
            raise ContrastError(f"Two contrasts are called {name!r}. Give each its own NAME=.")
        named[name] = read_group_contrast(expression, plan.design)
    hypotheses, refused = {}, []
    for name, weights in (named or default_contrasts(plan.design)).items():
        try:
            hypotheses[name] = plan.hypothesis(weights)
        except ContrastError as error:
            if named:
                raise
            refused.append(Notice("untestable_term", str(error)))
    if not hypotheses:
        raise NotEstimableError(str(refused[0]))
    return GroupRequest(plan, hypotheses, options, (*plan.notices, *refused))
