"""Numbers and names as a report prints them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from glmfmri.report.style import signed

NONE = "–"


def number(value: Any, digits: int = 0) -> str:
    return NONE if pd.isna(value) else signed(float(value), digits)


def p_value(value: Any) -> str:
    if pd.isna(value):
        return NONE
    if value < 1e-300:
        return "< 1e−300"
    return f"{value:.2g}" if value >= 1e-4 else f"{value:.0e}".replace("-0", "-").replace("-", "−")


def place(mm: Sequence[float] | None) -> str:
    return NONE if mm is None else ", ".join(signed(each) for each in mm)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('s') else 's'}"


def joined(names: Iterable[object], most: int = 12) -> str:
    """As in "a, b and c"."""
    words = [str(name) for name in names]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def span(values: Iterable[float]) -> str:
    """One number, or the range of several."""
    found = sorted(values)
    return f"{found[0]:g}" if found[0] == found[-1] else f"{found[0]:g} to {found[-1]:g}"


def file_name(described: Any) -> str:
    """Of an input in a provenance. Pages are passed around, so they leave out its folder."""
    return Path(described["path"]).name if isinstance(described, dict) else str(described or NONE)


def telling_names(inputs: Sequence[Any]) -> list[str]:
    """File names, each with its own folder if they are not all different."""
    names = [file_name(each) for each in inputs]
    if len(set(names)) == len(names) or not all(isinstance(each, dict) for each in inputs):
        return names
    return ["/".join(Path(each["path"]).parts[-2:]) for each in inputs]


def settings(options: Mapping[str, Any]) -> str:
    """The options that have a value, as in "hrf = spm; smooth = 6"."""
    given = {key: value for key, value in options.items() if value not in (None, [], {})}
    return "; ".join(f"{key} = {_setting(key, value)}" for key, value in given.items())


def _setting(key: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_setting(key, each) for each in value)
    return Path(value).name if key in ("mesh", "table", "mask", "atlas") else str(value)


def mask(provenance: Mapping[str, Any]) -> dict[str, str]:
    """Nothing for a mask that came as an array."""
    given = provenance["mask"]
    return {"Mask": file_name(given)} if isinstance(given, dict) or given == "computed" else {}


def software(provenance: Mapping[str, Any]) -> dict[str, str]:
    libraries = ", ".join(" ".join(each) for each in provenance["libraries"].items())
    return {
        "Computed": provenance["created"].replace("T", " ").replace("+00:00", " UTC"),
        "Software": f"glmfmri {provenance['version']}, {libraries}",
    }
