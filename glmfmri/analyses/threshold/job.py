"""Threshold saved contrasts again, into a folder of their own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from glmfmri.analyses.threshold.apply import write_inference
from glmfmri.errors import InputError, OptionError, OutputError
from glmfmri.inference.options import ThresholdOptions
from glmfmri.io.sidecars import read_sidecar
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.contrasts import load_contrast
from glmfmri.results.folder import OutputFolder
from glmfmri.results.provenance import describe_input, describe_software


def threshold_to_folder(
    sources: Sequence[Path],
    options: ThresholdOptions,
    folder: OutputFolder,
    progress: Progress = no_progress,
) -> dict[str, dict[str, Any]]:
    """`sources` are maps or folders. Each summary is under the start of its files' names."""
    maps = _one_map_each(sources)
    root = Path(os.path.commonpath([path.parent for path in maps]))
    if folder.path.resolve() == root:
        raise OutputError(
            f"{folder.path} holds the maps themselves, and a later fit would leave these results "
            f"looking current. Choose another folder, such as {folder.path / 'thresholded'}."
        )
    folder.check()
    summaries = {}
    with folder.transaction() as out:
        for done, path in enumerate(maps):
            progress("Thresholding", done, len(maps))
            contrast = load_contrast(path)
            prefix, label = _prefix_and_label(path.relative_to(root))
            name = read_sidecar(path).get("Contrast", label)
            summary = write_inference(out, contrast, name, label, prefix, options)
            summaries[f"{prefix}contrast-{label}"] = summary | {"input": describe_input(path)}
        settings = options.model_dump(mode="json")
        out.provenance = describe_software() | {"options": settings, "contrasts": summaries}
    return summaries


def _one_map_each(sources: Sequence[Path]) -> list[Path]:
    if not sources:
        raise OptionError("Give a contrast's map or an output folder, before the options.")
    found: dict[tuple[str, str], Path] = {}
    for source in sources:
        whole = source.expanduser().absolute()
        for path in _in_folder(whole) if whole.is_dir() else [whole]:
            path = path.parent.resolve() / path.name
            key = _prefix_and_label(path)
            if key not in found or found[key].suffix == ".json":  # a shell's * takes sidecars too
                found[key] = path
    return list(found.values())


def _in_folder(folder: Path) -> list[Path]:
    maps = [
        path
        for path in sorted(folder.rglob("*contrast-*_stat-z_statmap.*"))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not maps:
        raise InputError(f"{folder} holds no z maps. Give the output folder of a fit.")
    return maps


def _prefix_and_label(path: Path) -> tuple[str, str]:
    entities, _, rest = path.name.rpartition("contrast-")
    return path.as_posix().removesuffix(path.name) + entities, rest.partition("_")[0]
