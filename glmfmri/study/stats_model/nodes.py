"""From the results that reach a node to its models: a design and contrasts for each group."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design.stats_model.transformations import apply_instruction, idle_in_all
from glmfmri.design.stats_model.variables import (
    INTERCEPT,
    design_columns,
    labels_of,
    unknown_variable,
    with_columns,
)
from glmfmri.engine.grouping import grouped
from glmfmri.errors import DesignError, InputError, listing, located, suggestion
from glmfmri.glm.expressions import Weights, parse_contrast
from glmfmri.io.entities import Entities, comparable, spell
from glmfmri.notices import Notice
from glmfmri.results.names import file_labels
from glmfmri.study.stats_model.graph import Graph
from glmfmri.study.stats_model.metadata import SOURCES
from glmfmri.study.stats_model.schema import ENTITIES, Edge, Node, NodeContrast


@dataclass(frozen=True, eq=False)
class Result:
    """One contrast of one of a node's models. `entities` are those that all its runs share."""

    node: str
    name: str
    kind: str
    entities: Entities
    runs: tuple[int, ...]
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def row(self) -> dict[str, str]:
        """Its variables, as a later node's table has them."""
        return {**self.variables, "contrast": self.name}

    def described(self, file: str) -> dict[str, Any]:
        """Its entry in nodes.json, where `file` is its effect map."""
        about = {"Node": self.node, "Contrast": self.name, "Test": self.kind}
        return about | {"Entities": self.entities, "Runs": [k + 1 for k in self.runs], "File": file}


@dataclass(frozen=True)
class Group:
    """The inputs that have the same value of each variable in GroupBy."""

    node: Node
    key: Mapping[str, str]
    inputs: Sequence[Result]
    columns: Sequence[str]
    """The variables and contrasts that some input of the node has."""
    entities: dict[str, str]
    """For file names, its values of the variables in GroupBy that are not entities."""

    @property
    def incoming(self) -> str | None:
        """The contrast of the inputs, if they all have the same."""
        names = {result.name for result in self.inputs}
        return names.pop() if len(names) == 1 else None

    @property
    def title(self) -> str:
        """What a message calls it."""
        key = ", ".join(f"{k} {v}" for k, v in self.key.items() if v and k != "subject")
        return f"Node {self.node.name!r}" + (f" ({key})" if key else "")


def shared(every: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """The entries that all these mappings have, with the same value."""
    return {k: v for k, v in every[0].items() if all(other.get(k) == v for other in every)}


def groups_of(
    node: Node, graph: Graph, results: Sequence[Result], notices: list[str]
) -> list[Group]:
    """Split a node's inputs by its GroupBy. Only t contrasts of earlier nodes are inputs."""
    inputs: list[Result] = []
    for edge in graph.into(node):
        inputs += _filtered(_offered(edge, results), edge.filter)
    _require_variables(node.group_by, inputs)
    groups: dict[tuple[str, ...], list[Result]] = {}
    for result in dict.fromkeys(inputs):
        if lacking := [key for key in node.group_by if key not in (*result.row, *ENTITIES)]:
            text = f"{node.name!r} leaves out {spell(result.entities)}: no {lacking[0]!r}."
            notices.append(Notice("ungrouped_input", text))
        else:
            values = tuple(result.row.get(key, "") for key in node.group_by)
            groups.setdefault(values, []).append(result)
    columns = list(dict.fromkeys(name for result in inputs for name in result.row))
    keys = [dict(zip(node.group_by, values, strict=True)) for values in groups]
    names = file_labels(name for name in node.group_by if name not in (*ENTITIES, "contrast"))
    labels = {name: file_labels(key[name] for key in keys) for name in names}
    return [
        Group(node, key, members, columns, {names[n]: labels[n][key[n]] for n in names})
        for key, members in zip(keys, groups.values(), strict=True)
    ]


def _offered(edge: Edge, results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.node == edge.source and result.kind == "t"]


def _filtered(results: list[Result], allowed: Mapping[str, Sequence[str]]) -> list[Result]:
    """The results that have one of the `allowed` labels of each variable."""
    _require_variables(allowed, results)
    for name, labels in allowed.items():
        key = ENTITIES.get(name)
        wanted = {comparable(key, x.removeprefix(f"{key}-")) if key else x for x in labels}
        results = [result for result in results if result.row.get(name) in wanted]
    return results


def unmet_filters(
    node: Node, graph: Graph, results: Sequence[Result], only: str | None = None
) -> Iterator[str]:
    """Each label in a Filter that lets nothing through, of any variable or of `only` one."""
    for edge in graph.into(node):
        offered = _offered(edge, results)
        if not offered:
            yield f"{edge.source!r} gives {node.name!r} no map. F tests do not pass to later nodes."
        for name in (name for name in edge.filter if offered and only in (None, name)):
            known = sorted({result.row[name] for result in offered if name in result.row})
            for label in edge.filter[name]:
                if not _filtered(offered, {name: [label]}):
                    yield (
                        f"The Filter of {node.name!r} names the {name} {label!r}, but "
                        f"{edge.source!r} gives no such map of a t test, and F tests do not pass "
                        f"to later nodes. {suggestion(label, known)}"
                    )


def _require_variables(names: Iterable[str], results: Sequence[Result]) -> None:
    """Raise for a variable that none of the results has. An entity may be absent."""
    for name in names:
        if results and name not in ENTITIES and not any(name in r.row for r in results):
            known = pd.DataFrame(columns=list(results[0].row))
            known.attrs["source"] = SOURCES
            raise unknown_variable(name, [known])


def design_of(group: Group, notices: list[str]) -> tuple[list[Result], pd.DataFrame]:
    """The inputs that have every variable, and their design. Demean sees only those inputs."""
    inputs, matrix = list(group.inputs), _matrix(group, group.inputs)
    if (gaps := matrix.isna().any(axis=1).to_numpy()).any():
        names = dict.fromkeys(spell(inputs[k].entities) for k in np.flatnonzero(gaps))
        columns = matrix.columns[matrix.isna().any()]
        text = f"Left out, as they have no {listing(columns, 3)}: {listing(names, 30)}."
        notices.append(Notice("missing_predictors", text))
        inputs = [result for result, gap in zip(inputs, gaps, strict=True) if not gap]
        if not inputs:
            raise DesignError(f"No map has a value of each of {listing(columns)}.")
        matrix = _matrix(group, inputs)
    rows = zip(map(np.ndarray.tobytes, matrix.to_numpy()), inputs, strict=True)
    alike = grouped(dict.fromkeys((row, result.name) for row, result in rows))
    if mixed := [names for names in alike.values() if len(names) > 1]:
        raise InputError(
            f"{group.title} would average the contrasts {listing(sorted(mixed[0]))}. Add "
            "'contrast' to its GroupBy, filter its edge, or name the contrasts in X."
        )
    return inputs, matrix


def idle_replaces(groups: Sequence[Group]) -> list[str]:
    """Each Replace of a node that matches nothing in any of its groups."""
    notices: list[list[str]] = [[] for _ in groups]
    for group, of_group in zip(groups, notices, strict=True):
        _variables(group, group.inputs, of_group)
    return idle_in_all(notices)


def _matrix(group: Group, inputs: Sequence[Result]) -> pd.DataFrame:
    model = group.node.model
    return design_columns(_variables(group, inputs, []), model.x, model.formula)


def _variables(group: Group, inputs: Sequence[Result], notices: list[str]) -> pd.DataFrame:
    """An incoming contrast is also a variable, 1 for its own maps, unless a table has its name."""
    index = [spell(result.entities) for result in inputs]
    table = pd.DataFrame([result.row for result in inputs], index, list(group.columns))
    table.attrs = {"source": SOURCES, "row_noun": "the row of"}
    names = labels_of(table, "contrast")
    free = [name for name in dict.fromkeys(names) if name not in table]
    table = with_columns(table, {name: (names == name) * 1.0 for name in free})
    for step in group.node.instructions:
        table, _ = apply_instruction(table, step, notices)
    return table


def contrasts_of(group: Group, matrix: pd.DataFrame) -> Iterator[tuple[str, Weights]]:
    """By the names that they pass on under. `group[a]` and `group[T.a]` are the same column."""
    columns = list(matrix.columns)
    spelt = {name.replace("[T.", "["): name for name in columns}
    spelt = {f"{name}.0": name for name in columns if name[-1].isdigit()} | spelt  # as in pybids
    for name, contrast in group.node.all_contrasts(columns).items():
        conditions = tuple(spelt.get(column, column) for column in contrast.condition_list)
        renamed: NodeContrast = contrast.model_copy(update={"condition_list": conditions})
        with located(group.title):
            weights = parse_contrast(renamed.spec, columns, {}, ())
        if group.incoming is None:
            yield name, weights
        else:  # pybids's rule, which Filters rely on
            yield group.incoming if name == INTERCEPT else f"{group.incoming}_{name}", weights
