"""Design matrices as FSL, AFNI, SPM and glmfmri store them, with the role of each column."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.strategies import MOTION
from glmfmri.errors import InputError
from glmfmri.io.delimited import MAX_LINES
from glmfmri.io.formats import matlab
from glmfmri.io.formats.matlab import field, items, numbers, text
from glmfmri.io.formats.source import Place, numbered_table
from glmfmri.io.formats.spm import choose_session, concatenated_lengths
from glmfmri.io.sidecars import read_metadata
from glmfmri.io.stored import reading
from glmfmri.io.tables import read_confounds
from glmfmri.io.text import read_text
from glmfmri.notices import Notice

_DRIFT = re.compile(r"(drift|cosine)[_ ]?\d+_*", re.IGNORECASE)
_SPM_CURVES = {"1": "", "2": "_derivative", "3": "_dispersion"}


@dataclass(frozen=True, eq=False)
class Stored:
    """One run's rows. A column that is in no term and is not drift is a confound."""

    table: pd.DataFrame
    terms: dict[str, list[str]] | None = None
    """None if the file does not say which columns are the task."""
    drift: list[str] | None = None
    """None if the file leaves drift to a filter."""
    censored: Sequence[int] = ()
    notices: tuple[str, ...] = ()


def read_stored(path: Path, place: Place, run: int | None) -> Stored:
    """The format is told by how the file starts."""
    with reading(path), path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(b"MATLAB"):
        return _spm(path, place, run)
    if re.search(rb"<matrix|#\s*(ColumnLabels|ni_dimen)\s*=", start):
        return _afni(path, place, run)
    stored = _fsl(path) if b"/NumWaves" in start else _table(path, place)
    # Timing may be the same in all runs, but confounds and censoring are one run's own.
    is_personal = stored.censored or set(stored.table) & set(MOTION)
    place.among(1, run if is_personal else run or 1, path)
    return stored


def of_table(table: pd.DataFrame) -> Stored:
    drift = [name for name in table.columns if _DRIFT.fullmatch(name)]
    return Stored(table, None, drift or None, notices=table.attrs.get("notices", ()))


def _table(path: Path, place: Place) -> Stored:
    table = read_confounds(path)
    if list(table.columns) == [f"confound_{k + 1}" for k in range(table.shape[1])]:
        table.columns = [f"column_{k + 1}" for k in range(table.shape[1])]
    sidecar = path.with_suffix(".json")
    ours = read_metadata([sidecar]) if sidecar.is_file() else {}
    if not {"Terms", "Confounds", "CensoredVolumes", "FrameTimes"} <= set(ours):
        return of_table(table)
    try:
        terms = {term: list(names) for term, names in ours["Terms"].items()}
        place.require_tr(float(np.median(np.diff(ours["FrameTimes"]))), path)
        censored = [int(volume) for volume in ours["CensoredVolumes"]]
        known = {*ours["Confounds"], *(name for names in terms.values() for name in names)}
    except (TypeError, AttributeError):
        raise InputError(f"{sidecar} is not as glmfmri wrote it. Move it away.") from None
    others = [name for name in table.columns if name not in known]
    drift = [name for name in others if _DRIFT.fullmatch(name)]
    # A user may have added columns to the table, or removed some.
    added = [name for name in others if name not in drift and table[name].nunique() > 1]
    terms = {term: [name for name in names if name in table] for term, names in terms.items()}
    terms = {term: names for term, names in terms.items() if names} | {n: [n] for n in added}
    return Stored(table, terms, drift, censored)


def _matrix(path: Path, lines: list[str], comment: str, *shapes: tuple[int, int]) -> np.ndarray:
    """The numbers in the lines that are no `comment`, which must have one of these `shapes`."""
    rows, (promised, width) = [], shapes[0]
    for number, line in enumerate(lines, 1):
        if line.strip()[:1] not in ("", comment):
            try:
                rows.append(np.array(line.split(), float).reshape(width))
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: expected {width} numbers with decimal points and "
                    f"spaces between them, but found {line.strip()[:60]!r}."
                ) from None
    if not rows or (len(rows), width) not in shapes:
        raise InputError(f"{path} has {len(rows)} rows, but its header promises {promised}.")
    return np.array(rows)


def _fsl(path: Path) -> Stored:
    content = read_text(path)
    header = dict(re.findall(r"/(NumWaves|NumPoints)\s+(\d{1,9})", content))
    if len(header) < 2:
        raise InputError(f"{path} has no /NumPoints and /NumWaves. Give FEAT's design.mat.")
    shape = int(header["NumPoints"]), int(header["NumWaves"])
    values = _matrix(path, content.splitlines(), "/", shape)
    advice = (
        "FEAT high-pass filters the columns of design.mat as it does the data, so fit them to "
        "its filtered_func_data. For other data, give the timing files instead."
    )
    table = numbered_table(values, [f"pe{k + 1}" for k in range(shape[1])], path)
    return Stored(table, notices=(Notice("feat_filtered_design", advice),))


def _afni(path: Path, place: Place, run: int | None) -> Stored:
    content = read_text(path)
    header = {k: html.unescape(v) for k, v in re.findall(r'#\s+(\w+)\s*=\s*"([^"]*)"', content)}
    try:
        labels = [label.strip() for label in header["ColumnLabels"].split(";")]
        groups, good = _integers(header["ColumnGroups"]), _integers(header["GoodList"])
        edges = _integers(f"{header.get('RunStart', 0)},{header['NRowFull']}")
        tr = float(header.get("RowTR", 0))
        if len(groups) != len(labels) or not 0 <= min(good) <= max(good) < edges[-1] <= MAX_LINES:
            raise ValueError
    except (KeyError, ValueError):
        raise InputError(f"{path} lacks a complete header. Give 3dDeconvolve's -x1D.") from None
    place.require_tr(tr, path)
    index = place.among(len(edges) - 1, run, path)
    first, stop = edges[index : index + 2]
    shapes = (len(good), len(labels)), (edges[-1], len(labels))  # censored rows may not be stored
    stored = _matrix(path, content.splitlines(), "#", *shapes)
    values = np.zeros((edges[-1], len(labels)))
    values[good] = stored if len(stored) == len(good) else stored[good]
    stems = [label.rpartition("#")[0] or label for label in labels]
    names: list[str] = []
    terms: dict[str, list[str]] = {}
    for label, stem, group in zip(labels, stems, groups, strict=True):
        name = stem if stems.count(stem) == 1 else label.replace("#", "_")
        names.append(cells.claim(name, set(names)))
        if group > 0:
            terms.setdefault(stem, []).append(names[-1])
    drift = [name for name, group in zip(names, groups, strict=True) if group < 0]
    censored = (np.setdiff1d(np.arange(first, stop), good) - first).tolist()
    # X.stim.xmat.1D has only the task's columns, so drift is left to the options.
    return Stored(numbered_table(values[first:stop], names, path), terms, drift or None, censored)


def _integers(listed: str) -> list[int]:
    """AFNI's lists, in which 2..4 is 2,3,4 and 3@0 is 0,0,0."""
    found: list[int] = []
    for part in listed.split(","):
        count, _, rest = part.rpartition("@")
        first, _, last = rest.partition("..")
        span = range(int(first), int(last or first) + 1)
        if len(found) + int(count or 1) * len(span) > MAX_LINES:
            raise ValueError
        found += [*span] * int(count or 1)
    return found


def _spm(path: Path, place: Place, run: int | None) -> Stored:
    if (spm := matlab.load(path, "SPM").get("SPM")) is None:
        raise InputError(
            f"{path} is not an SPM.mat. Give a multiple-conditions file as events, in the format "
            "spm."
        )
    lengths = concatenated_lengths(spm, path)
    if lengths and len(place.timing.times) != sum(lengths):  # it is cut up to match the runs
        session, index = choose_session(spm, path, place, 1), place.among(len(lengths), run, path)
        rows = sum(lengths[:index]) + np.arange(lengths[index])
    else:
        session = choose_session(spm, path, place, run)
        rows = _indices(field(session, "row"), path)
    columns = _indices(field(session, "col"), path)
    try:
        matrix = np.asarray(field(spm, "xX", "X"), float)[rows]
        # A concatenated session has a constant for each scan. Ours stands in for the last of them.
        blocks = [k for k in _indices(field(spm, "xX", "iB"), path) if matrix[:, k].any()]
        values = matrix[:, [*columns, *blocks[:-1]]]
        labels = [text(items(field(spm, "xX", "name"))[k]) for k in columns]
    except (IndexError, ValueError):
        raise InputError(f"{path} has no complete design matrix. Specify it in SPM.") from None
    labels += [f"constant_{number}" for number in range(1, len(blocks))]
    canonical = text(field(spm, "xBF", "name")).startswith("hrf")
    names, terms = _spm_names(labels, session, canonical)
    filters = _spm_cosines(spm, rows, path)
    values = np.hstack([values, *filters])
    drift = [cells.claim(f"drift_{k + 1}", set(names)) for k in range(len(values.T) - len(names))]
    return Stored(numbered_table(values, names + drift, path), terms, drift if filters else None)


def _indices(value: Any, path: Path) -> np.ndarray:
    return numbers(value, f"{path}: a list of rows or columns").astype(int) - 1


def _spm_cosines(spm: Any, rows: np.ndarray, path: Path) -> list[np.ndarray]:
    """(rows, terms) for each filter on these rows, with 0 in those that it does not cover."""
    blocks, first = [], 0
    for part in items(field(spm, "xX", "K")):
        cosines, covered = field(part, "X0"), _indices(field(part, "row"), path)
        if not len(covered):  # the filters then follow one another
            covered = first + np.arange(len(cosines))
        first += len(covered)
        if np.ndim(cosines) == 2 and len(cosines) == len(covered) and np.isin(covered, rows).any():
            blocks.append(pd.DataFrame(cosines, covered).reindex(rows, fill_value=0).to_numpy())
    return blocks


def _spm_names(
    labels: list[str], session: object, canonical: bool
) -> tuple[list[str], dict[str, list[str]]]:
    """Our names for SPM's: 'Sn(1) goxrt^1*bf(2)' becomes go:rt_derivative, in the term go:rt."""
    ours: dict[str, str] = {}
    for one in items(field(session, "U")):
        main, *others = map(text, items(field(one, "name")))
        ours |= {name: f"{main}:{name[len(main) + 1 :].removesuffix('^1')}" for name in others}
    names: list[str] = []
    terms: dict[str, list[str]] = {}
    for label in (re.sub(r"^Sn\(\d+\) ?", "", label) for label in labels):
        if match := re.fullmatch(r"(.*?) ?\*bf\((\d+)\)", label):
            term = ours.get(match[1]) or str(match[1])
            ending = _SPM_CURVES.get(match[2]) if canonical else None
            label = term + (f"_bf{match[2]}" if ending is None else ending)
        names.append(cells.claim(label, set(names)))
        if match:
            terms.setdefault(term, []).append(names[-1])
    return names, terms
