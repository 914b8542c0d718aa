"""Numbers and names as a report prints them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from glmfmri.results.provenance import Input, InputFile, Provenance, saved_values
from glmfmri.table import NONE, signed

_EMPTY: tuple[Any, ...] = (None, [], {})
_OF_PERMUTATIONS = ["tfce", "fwe", "cluster_threshold"]


def place(mm: Sequence[float] | None) -> str:
    return NONE if mm is None else ", ".join(signed(coordinate) for coordinate in mm)


def peak_place(name: str | None, mm: Sequence[float] | None) -> str:
    """A voxel's coordinates, or a vertex's name and then any coordinates that it has."""
    return f"{name} ({place(mm)} mm)" if name and mm else name or place(mm)


def joined(names: Iterable[object], most: int = 12) -> str:
    """Join names as in "a, b and c", cutting a long list short."""
    words = [str(name) for name in names]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def span(values: Iterable[float]) -> str:
    """One number, or the range of several."""
    ordered = sorted(values)
    return f"{ordered[0]:g}" if ordered[0] == ordered[-1] else f"{ordered[0]:g} to {ordered[-1]:g}"


def paragraph(sentences: Iterable[str]) -> str:
    return " ".join(filter(None, sentences))


def file_name(source: Input) -> str:
    """An input's name without its folder, which a page that is passed around should not show."""
    return source.path.name if isinstance(source, InputFile) else source or NONE


def plain_name(title: str) -> str:
    """A title of regions or a file's name for a reader, with no extensions and no wildcards."""
    without_extensions = re.sub(r"(\.\w+)?\.(nii|gii|img|hdr|mgz|annot)(\.gz)?\b", "", title)
    return re.sub(r"(^|\s)\*_", r"\1", without_extensions).replace("*", "…")


def defined(name: str, expression: str | None) -> str:
    """A contrast's name, and after it its expression if that says more."""
    written = (expression or name).replace('"', "")
    return name if written == name else f"{name} ({written})"


def contrast_sentence(name: str, expression: str | None) -> str:
    """The methods text's definition of a contrast, or nothing if its name is its expression."""
    return f"The contrast {name} was {expression}." if defined(name, expression) != name else ""


def seed_sentence(seed: int) -> str:
    return f"Random draws had the seed {seed}."


def sides(expression: str) -> tuple[str, str]:
    """What a positive and a negative effect of a contrast mean, as in "face > house"."""
    if difference := re.fullmatch(r"([^\s()+*/-]+) ?- ?([^\s()+*/-]+)", expression):
        return f"{difference[1]} > {difference[2]}", f"{difference[2]} > {difference[1]}"
    return f"that {expression} is above 0", "that it is below"


def peak(z: float | None, name: str | None, mm: Sequence[float] | None) -> str:
    """A map's strongest value and its place, or nothing if nothing was tested."""
    where = f" at {peak_place(name, mm)}{'' if name else ' mm'}" if name or mm else ""
    return "" if z is None else f"peak z = {signed(z, 2)}{where}"


def telling_names(inputs: Sequence[Input]) -> list[str]:
    """File names, each with its own folder if they are not all different."""
    names = [file_name(source) for source in inputs]
    paths = [source.path for source in inputs if isinstance(source, InputFile)]
    if len(set(names)) == len(names) or len(paths) < len(inputs):
        return names
    return ["/".join(path.parts[-2:]) for path in paths]


def settings(*options: BaseModel) -> str:
    """The saved options that have a value and a use, as in "hrf = spm; smooth = 6"."""
    every = {name: value for table in options for name, value in saved_values(table).items()}
    idle = ["threshold"] if every.get("permutations") else _OF_PERMUTATIONS
    used = {name: value for name, value in every.items() if name not in idle}
    return "; ".join(f"{k} = {_setting(k, v)}" for k, v in used.items() if v not in _EMPTY)


def _setting(key: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_setting(key, item) for item in value)
    return Path(str(value)).name if key in ("mesh", "table", "mask", "atlas") else str(value)


def mask(source: Input) -> dict[str, str]:
    """The fact that names the mask, or none for a mask that came as an array."""
    is_named = isinstance(source, InputFile) or source == "computed"
    return {"Mask": file_name(source)} if is_named else {}


def software(record: Provenance) -> dict[str, str]:
    libraries = ", ".join(" ".join(library) for library in record.libraries.items())
    return {
        "Computed": record.created.replace("T", " ").replace("+00:00", " UTC"),
        "Software": f"glmfmri {record.version}, {libraries}",
    }
