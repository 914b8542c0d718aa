"""What an image's header says about each of its maps: its name, its statistic and its labels."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import nibabel as nib

_BY_INTENT = {"none": None, "z score": "z", "normal": "z", "t test": "t", "f test": "F"}
_BY_AFNI_SYMBOL = {"none": None, "Zscore": "z", "Ttest": "t", "Ftest": "F"}
_AFNI_SYMBOLS: dict[float, str] = {2: "Correl", 3: "Ttest", 4: "Ftest", 5: "Zscore"}
_NUMBER = re.compile(r"\d+\.?\d*(?:e[-+]?\d+)?")
_OF_SPM = re.compile(r"SPM\{([TFZ])(.*?)\}")
_OF_SPM_EFFECT = re.compile(r"spm_spm:beta|SPM contrast|Contrast \d+: ")
_OF_NILEARN = re.compile(r"(\w+) of contrast ")
_OF_CIFTI = re.compile(r"(z score|t test|f test)( \(.* dof\))?")
_AFNI_ATTRIBUTE = re.compile(r'atr_name="(BRICK_LABS|BRICK_STATSYM|BRICK_STATAUX)"[^>]*>([^<]*)')
_AFNI_EXTENSION = 4


@dataclass(frozen=True)
class MapHeader:
    """One map of an image, as far as the file describes it."""

    name: str = ""
    statistic: str | None = None
    """z, t or F, or the file's word for anything else. None if the file does not say."""
    dof: tuple[float, ...] = ()
    """One number for t, and two for F, if the file has them."""
    labels: Mapping[int, str] = field(default_factory=dict)
    """The names of the labels, in a map of a CIFTI atlas."""


def of_intent(intent: str, parameters: Sequence[Any], name: str = "") -> MapHeader:
    """A map with a NIfTI intent, by nibabel's name. Parameters that were not set are 0."""
    return MapHeader(name, _BY_INTENT.get(intent, intent), _dof(" ".join(map(str, parameters))))


def of_cifti_map(name: str, labels: Mapping[int, str]) -> MapHeader:
    """CIFTI has no intent for a map, so glmfmri writes it in the name, as "t test (9 dof)"."""
    if intent := _OF_CIFTI.fullmatch(name):
        return of_intent(intent[1], [intent[2] or ""], name)
    return MapHeader(name, labels=labels)


def of_volumes(header: Any, count: int) -> tuple[MapHeader, ...]:
    """The `count` maps of a volume's header, from AFNI's attributes, an intent or a description."""
    whole = MapHeader()
    if isinstance(header, nib.Nifti1Header) and header["intent_code"]:
        whole = of_intent(*header.get_intent()[:2])
    if isinstance(header, nib.AnalyzeHeader) and not whole.dof:
        description = header["descrip"].item().decode(errors="replace")
        if (spm := _OF_SPM.match(description)) and whole.statistic != "z":
            whole = MapHeader("", {"T": "t", "F": "F", "Z": "z"}[spm[1]], _dof(spm[2]))
        elif _OF_SPM_EFFECT.match(description) and not whole.statistic:
            whole = MapHeader("", "effect")
        elif (nilearn := _OF_NILEARN.match(description)) and nilearn[1] != "stat":
            whole = of_intent(nilearn[1].replace("_", " "), ())
    attributes = _afni_attributes(header)
    names = attributes.get("BRICK_LABS", "").split("~")
    symbols = _afni_symbols(attributes, len(names))
    # Other programs keep AFNI's attributes when they cut a file, and then those are wrong.
    if len(names) != count or not any(names):
        return (whole,) * count
    if len(symbols) != count or not any(symbols):
        return tuple(MapHeader(name, whole.statistic, whole.dof) for name in names)
    kinds = [symbol.partition("(")[0] for symbol in symbols]
    return tuple(
        MapHeader(name, _BY_AFNI_SYMBOL.get(kind, kind), _dof(symbol))
        for name, kind, symbol in zip(names, kinds, symbols, strict=True)
    )


def _afni_symbols(attributes: Mapping[str, Any], count: int) -> list[str]:
    """Each map's statistic, as in "Ttest(9)".

    Older files have only BRICK_STATAUX. For each statistic it lists the map's number, a code, the
    number of parameters, and those.
    """
    numbers = [*map(float, _NUMBER.findall(attributes.get("BRICK_STATAUX", "")))]
    if attributes.get("BRICK_STATSYM") or not numbers:
        return attributes.get("BRICK_STATSYM", "").split(";")
    symbols = {}
    while len(numbers) >= 3:
        end = 3 + int(min(numbers[2], len(numbers)))
        symbols[numbers[0]] = f"{_AFNI_SYMBOLS.get(numbers[1], 'other')}({numbers[3:end]})"
        numbers = numbers[end:]
    return [symbols.get(index, "none") for index in range(count)]


def _afni_attributes(header: Any) -> Mapping[str, Any]:
    """Those of a HEAD file, or of NIfTI's extension, which cuts a long text into quoted pieces."""
    extensions = [e for e in getattr(header, "extensions", ()) if e.get_code() == _AFNI_EXTENSION]
    if not extensions:
        return {key: str(value) for key, value in getattr(header, "info", {}).items()}
    pairs = _AFNI_ATTRIBUTE.findall(extensions[0].content.decode(errors="replace"))
    return {
        key: html.unescape("".join(text.split('"')[1::2]) if '"' in text else text)
        for key, text in pairs
    }


def _dof(text: str) -> tuple[float, ...]:
    return tuple(filter(None, map(float, _NUMBER.findall(text))))
