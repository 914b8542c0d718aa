"""A study's model from a BIDS Stats Models file."""

import json
from collections import Counter
from typing import Any

from pydantic import ValidationError

from glmfmri.design.responses import Response
from glmfmri.errors import OptionError, listing, suggestion
from glmfmri.io.entities import spell
from glmfmri.study.stats_model.graph import (
    SOFTWARE,
    Graph,
    make_graph,
    mask_of,
    run_steps,
    software_of,
)
from glmfmri.study.stats_model.model import OPEN_OPTIONS, GraphModel
from glmfmri.study.stats_model.participant import run_spec
from glmfmri.study.stats_model.schema import ENTITIES, StatsModel
from glmfmri.study.tables import options_of, read_table

_FILTERS = {"task": "task", "session": "session", "run": "run", "acquisition": "acq"}
_FILTERS |= {"direction": "dir", "dir": "dir", "ceagent": "ce", "ce": "ce", "acq": "acq"}
_VERSIONS = {"space": "space", "resolution": "res", "res": "res", "density": "den", "den": "den"}
_VERSIONS |= {"cohort": "cohort", "desc": "desc", "reconstruction": "rec", "echo": "echo"}
_VERSIONS |= {"description": "desc", "rec": "rec", "processing": "proc", "proc": "proc"}
_ALWAYS = {"suffix": "bold", "datatype": "func", "part": "mag"}
"""What holds of every series that is analysed, and so selects them all."""
_SET_BY_NODES = ("formula", "table", "contrasts", "blocks", "in_order", "zeros", "chance")
_MOST_LISTED = 10


def read_stats_model(text: str) -> GraphModel:
    """Read and check the JSON text of a BIDS Stats Model."""
    model = _parse(text)
    graph = make_graph(model)
    root, root_options = graph.root, dict[str, dict[str, Any]]()
    homes = {option: table for table, options in OPEN_OPTIONS.items() for option in options}
    for key, value in software_of(root).items():
        if key not in homes:
            hint = suggestion(key, homes)
            raise OptionError(f"Software.{SOFTWARE} has no option {key!r}. {hint}")
        root_options.setdefault(homes[key], {})[key] = value
    cutoff = root.model.options and root.model.options.high_pass_filter_cutoff_hz
    tables: dict[str, dict[str, Any]] = {
        "input": _selection(model) | _mask(graph) | {"pool_sessions": _pools_sessions(graph)},
        "model": {"hrf": _response(graph), "high_pass": 1 / cutoff if cutoff else 0},
        "confounds": {"motion": 0},
        "contrasts": {name: run_spec(contrast) for name, contrast in root.all_contrasts().items()},
    }
    tables |= _group_options(graph)
    read = {name: read_table(name, tables[name] | root_options.get(name, {})) for name in tables}
    subjects = tuple(label.removeprefix("sub-") for label in model.input.get("subject", ()))
    return GraphModel(read, graph=graph, named=subjects)


def _parse(text: str) -> StatsModel:
    try:
        given = json.loads(text, object_pairs_hook=_each_key_once)
    except OptionError:
        raise
    except (ValueError, RecursionError) as error:
        raise OptionError(
            f"It is not valid JSON: {error}. Use straight double quotation marks, and no comments "
            "or comma before a closing bracket."
        ) from None
    try:
        return StatsModel.model_validate(given)
    except ValidationError as error:
        # A list whose items were all refused also counts as too short.
        problems = [problem for problem in error.errors() if problem["type"] != "too_short"]
        lines = list(dict.fromkeys(map(_explain, problems or error.errors())))
        more = [f"And {len(lines) - _MOST_LISTED} more."] if len(lines) > _MOST_LISTED else []
        start = "It does not follow BIDS Stats Models 1.0, or asks for what is not supported."
        raise OptionError("\n".join([start, *lines[:_MOST_LISTED], *more])) from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise OptionError(f"{twice[0]!r} is given twice in one object. Keep one.")
    return dict(pairs)


def _explain(problem: Any) -> str:
    place = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
    place = place.removeprefix(".") or "The top level"
    if problem["type"] == "missing":
        return f"{place} is required."
    value = "" if isinstance(problem["input"], dict | list) else f" is {problem['input']!r:.80}"
    return f"{place}{value}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."


def _selection(model: StatsModel) -> dict[str, Any]:
    chosen: dict[str, Any] = {}
    for key, labels in model.input.items():
        if not labels:
            raise OptionError(f"Input has no label for {key!r}. Give one, or leave {key} out.")
        if key in _FILTERS:
            chosen[_FILTERS[key]] = labels
        elif key in _VERSIONS and len(labels) == 1:
            chosen[_VERSIONS[key]] = labels[0]
        elif key != "subject" and labels != (_ALWAYS.get(key),):
            raise OptionError(
                f"Input cannot select by {key} = {listing(labels)}. It takes any labels of "
                f"{listing(['subject', *_FILTERS])}, and one of {listing(_VERSIONS)}."
            )
    return chosen


def _mask(graph: Graph) -> dict[str, str]:
    if not (mask := mask_of(graph.root)):
        return {}
    if several := [key for key, labels in mask.items() if len(labels) != 1]:
        raise OptionError(f"The Mask must name one file, so give its {several[0]} one label.")
    short = ENTITIES | _VERSIONS
    named = {short.get(key, key): label for key, (label,) in mask.items()}
    suffix = named.pop("suffix", "mask") + named.pop("extension", "")
    return {"mask_name": f"{spell(named)}_{suffix}".lstrip("_")}


def _pools_sessions(graph: Graph) -> bool:
    """Whether some node takes a subject's runs of several sessions together."""
    nodes = graph.within_subjects + ([] if "run" in graph.root.group_by else [graph.root])
    return any("session" not in node.group_by for node in nodes)


def _response(graph: Graph) -> str | Response:
    """Only for the provenance and the report: each Convolve uses its own."""
    used = {step.hrf for step in run_steps(graph.root) if step.name == "Convolve"}
    if len(used) == 1 and not (name := used.pop()).lower().startswith("fir"):
        return name
    return Response("that the stats model gives each variable, if any", {})


def _group_options(graph: Graph) -> dict[str, Any]:
    given = [software_of(node) for node in graph.across_subjects]
    if any(settings != given[0] for settings in given):
        raise OptionError(f"Give every Dataset node the same settings under Software.{SOFTWARE}.")
    if not given or not given[0]:
        return {}
    options = options_of("group")(**given[0]).given()
    if closed := [key for key in options if key in _SET_BY_NODES]:
        raise OptionError(f"Software.{SOFTWARE} cannot set {listing(closed)} in a stats model.")
    return {"group": options}
