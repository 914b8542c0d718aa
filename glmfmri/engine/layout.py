"""Where a study's output folder keeps its jobs."""

from collections.abc import Iterable
from pathlib import Path

from glmfmri.engine.registry import REGISTRY

VARIANTS = "variants"
"""The folder in which each of a study's variants has an output folder of its own."""
MAIN = "main"
"""What the study's own model is called beside its variants."""


def subject_manifests(out: Path, subject: str) -> list[Path]:
    """The manifests of a subject's steps, for all tasks and sessions. `*` is every subject."""
    return _manifests(out, [f"sub-{subject}/func", f"sub-{subject}/ses-*/func"])


def group_manifests(out: Path) -> list[Path]:
    every = _manifests(out, ["group", "group/*"])
    return [path for path in every if path.name != "glmfmri-threshold.json"]


def result_folders(out: Path, subjects: Iterable[str], with_variants: bool = False) -> list[Path]:
    """The folders that hold these subjects' results or the group's, or did so."""
    patterns = [f"sub-{label}/{end}" for label in subjects for end in ("func", "ses-*/func")]
    patterns += ["group", "group/[!.]*/"]
    patterns += [f"{VARIANTS}/*/{pattern}" for pattern in patterns if with_variants]
    return [out, *(folder for pattern in patterns for folder in out.glob(pattern))]


def _manifests(out: Path, folders: Iterable[str]) -> list[Path]:
    paths = (path for folder in folders for path in out.glob(f"{folder}/glmfmri-*.json"))
    steps = {path: path.stem.removeprefix("glmfmri-").rpartition("_")[2] for path in paths}
    return sorted(path for path, step in steps.items() if step in REGISTRY)
