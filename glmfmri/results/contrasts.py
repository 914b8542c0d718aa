"""Contrasts read back from the maps that `results.maps` wrote."""

import os
import re
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from glmfmri.errors import InputError, OptionError, listing, suggestion
from glmfmri.glm.contrast import Contrast, RidgeContrast
from glmfmri.glm.response import SubjectResponse
from glmfmri.io.entities import comparable, parse_entities
from glmfmri.io.sidecars import read_sidecar
from glmfmri.io.space import Space
from glmfmri.paths import user_path
from glmfmri.results.aside import require_current
from glmfmri.results.maps import contrast_stem
from glmfmri.results.saved import Saved, find_manifest
from glmfmri.saving import Folder

_MAP_NAME = re.compile(
    r"(?P<prefix>(.*_)?)contrast-(?P<label>[A-Za-z0-9]+)_(desc-[^_]+_)?"
    r"(stat-[^_]+_statmap|thresholded)(?P<extension>\..+)"
)
_SHORT_KEYS = {"subject": "sub", "session": "ses", "acquisition": "acq", "resolution": "res"}
_SHORT_KEYS |= {"hemisphere": "hemi", "density": "den", "direction": "dir"}
_RIDGE_MAPS = ("ridge_effect", "ridge_variance", "ridge_probability")

Wanted = dict[str, str | None]
"""Entities' labels by their short keys. None asks for files that lack the entity."""


@dataclass(frozen=True)
class ContrastFiles:
    """The maps in `folder` whose names start with `prefix` and the contrast's `label`."""

    folder: Path
    prefix: str
    label: str
    extension: str

    @classmethod
    def of(cls, path: Path) -> "ContrastFiles | None":
        parts = _MAP_NAME.fullmatch(path.name)
        if parts is None or path.suffix == ".json":
            return None
        return cls(path.parent, parts["prefix"], parts["label"], parts["extension"])

    def path(self, stat: str) -> Path:
        return self.folder / (contrast_stem(self.prefix, self.label, stat) + self.extension)

    @property
    def effect(self) -> Path:
        """Every contrast has an estimate: a plain one, or at least the one under ridge."""
        plain, ridge = self.path("effect"), self.path("ridge_effect")
        return plain if plain.exists() or not ridge.exists() else ridge

    @cached_property
    def sidecar(self) -> dict[str, Any]:
        return read_sidecar(self.effect.with_name(self.effect.name.removesuffix(self.extension)))

    @property
    def name(self) -> str:
        return str(self.sidecar.get("Contrast", self.label))

    @property
    def entities(self) -> dict[str, str]:
        return parse_entities(self.prefix)


def load_contrast(path: Folder, name: str | None = None, **entities: str | int | None) -> Contrast:
    """A contrast that glmfmri saved, to the float32 precision of its maps.

    `path` is any one of its maps, or an output folder. In a folder with several contrasts, choose
    by `name` (the contrast's name, or its label in file names) and by BIDS `entities`, such as
    `subject="01"`, `session`, `task` or `hemi`. None asks for files that lack the entity.

    >>> import glmfmri as gf, glmfmri.datasets
    >>> run = glmfmri.datasets.simulate_run(voxel_size=12, volumes=60, artefacts=False)
    >>> fit = gf.fit_glm(gf.Run(run.image(), run.events), noise="ols")
    >>> folder = fit.contrast("face - house").save("faces", report=False)
    >>> gf.load_contrast(folder).expression
    'face - house'
    """
    path = user_path(path)
    wanted = _as_in_file_names(entities)
    candidates = _contrasts_in(path, wanted) if path.is_dir() else [contrast_of_map(path)]
    files = choose_contrast(candidates, name, entities, path)
    job = require_current(find_manifest(files.effect if path.is_dir() else path))
    return read_contrast_maps(job, files)


def contrast_of_map(path: Path) -> ContrastFiles:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if (saved := ContrastFiles.of(path)) is None:
        raise InputError(
            f"{path} is not a contrast's map from glmfmri. Give an output folder, or an image "
            "named like contrast-NAME_stat-z_statmap.nii.gz."
        )
    return saved


def _contrasts_in(folder: Path, wanted: Wanted) -> list[ContrastFiles]:
    """Every contrast in or below a folder, leaving out other subjects than the one `wanted`."""
    # Looking only in the subject's folder keeps the time the same in a study of any size.
    of_subject, contrasts = folder / f"sub-{wanted.get('sub')}", set()
    for parent, folders, files in os.walk(of_subject if of_subject.is_dir() else folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        effects = [name for name in files if "_stat-effect_" in name and not name.startswith(".")]
        contrasts |= {saved for name in effects if (saved := ContrastFiles.of(Path(parent, name)))}
    return sorted(contrasts, key=lambda saved: saved.path("effect"))


def choose_contrast(
    left: list[ContrastFiles], name: str | None, entities: dict[str, Any], path: Path
) -> ContrastFiles:
    """The one contrast in `path` with these `entities` and this `name`, label or expression."""
    if not left:
        raise InputError(f"{path} holds no contrast maps. Give the output folder of a fit.")
    for key, label in _as_in_file_names(entities).items():
        present = sorted({saved.entities[key] for saved in left if key in saved.entities})
        if not (left := [saved for saved in left if is_of(saved.entities, {key: label})]):
            remedy = f"Choose from {listing(present)}." if present else f"Leave {key} out."
            raise OptionError(f"No contrast in {path} has {key}={label!r}. {remedy}")
    if name is not None:
        named = [saved for saved in left if saved.name == name]
        named = named or [saved for saved in left if saved.label == name]
        named = named or [saved for saved in left if saved.sidecar.get("Expression") == name]
        if not named:
            known = sorted({saved.name for saved in left})
            raise OptionError(f"{path} has no contrast {name!r}. {suggestion(name, known)}")
        left = named
    if len(left) > 1:
        raise OptionError(f"{len(left)} contrasts in {path} match. {_differences(left)}")
    return left[0]


def is_of(entities: dict[str, str], wanted: dict[str, Any]) -> bool:
    """Whether a job's `entities` are those that a user `wanted`, as `load_contrast` takes them.

    Of BIDS's entities, only indices may drop their zeros: sub-1 is not sub-01.
    """
    pairs = ((key, entities.get(key), label) for key, label in _as_in_file_names(wanted).items())
    return all((a and comparable(key, a)) == (b and comparable(key, b)) for key, a, b in pairs)


def _as_in_file_names(entities: dict[str, Any]) -> Wanted:
    """Entities as file names spell them, such as {"sub": "01"} for {"subject": "sub-01"}."""
    short = ((_SHORT_KEYS.get(key, key), label) for key, label in entities.items())
    return {key: None if text is None else str(text).removeprefix(f"{key}-") for key, text in short}


def _differences(contrasts: list[ContrastFiles]) -> str:
    """The sentence that says how to choose one of several contrasts."""
    long_keys = {"sub": "subject", "ses": "session"}
    about = [{"name": saved.name, **saved.entities} for saved in contrasts]
    keys = dict.fromkeys(key for one in about for key in one)
    choices = {key: {str(one.get(key)) for one in about} for key in keys}
    open_choices = [
        f"{long_keys.get(key, key)} from {listing(sorted(labels))}"
        for key, labels in choices.items()
        if len(labels) > 1
    ]
    if open_choices:
        return f"Choose {'; '.join(open_choices)}."
    return f"Give one of these maps: {listing((saved.effect for saved in contrasts), 5)}."


def read_contrast_maps(job: Saved, files: ContrastFiles, space: Space | None = None) -> Contrast:
    """The contrast in these `files` of a job. Its `space` is by default the mask beside them."""
    folder = job.name_of(files.effect).removesuffix(files.effect.name)
    prefix, label = folder + files.prefix, files.label
    stem = partial(contrast_stem, prefix, label)
    allowance = stem("allowance")
    estimable, has_ridge = (job.has(f"{stem(stat)}.json") for stat in ("effect", "ridge_effect"))
    if not (estimable or has_ridge):
        raise InputError(
            f"The job of {job.manifest} saved no effect of {label!r}. Give a map from the fit that "
            "estimated the contrast."
        )
    fields = job.json(stem("effect" if estimable else "ridge_effect") + ".json")
    kind: Any = "F" if "NumeratorDegreesOfFreedom" in fields else "t"
    # A job that saved no mask covers the places where the contrast was estimated.
    variance = stem("variance" if estimable else "ridge_variance")
    has_mask = any(name.startswith(f"{prefix}mask.") for name in job.files)
    if space is None:
        space = job.space(prefix) if has_mask else job.space_of(job.image_name(variance))

    def read(stat: str) -> np.ndarray:
        rows = np.atleast_2d(job.values(stem(stat), space))
        return rows if kind == "F" and stat not in ("F", "dof", "epsilon") else rows[0]

    ridge = RidgeContrast(*map(read, _RIDGE_MAPS)) if has_ridge else None
    if estimable:
        stat, dof = read(kind), fields["DegreesOfFreedom"]
        dof = read("dof") if isinstance(dof, str) else np.where(np.isnan(stat), np.nan, float(dof))
        arrays = read("effect"), read("variance"), stat, dof
    else:
        rows, flat = np.full_like(read("ridge_effect"), np.nan), np.full(space.n_columns, np.nan)
        arrays = rows, rows, flat, flat
    return Contrast(
        fields["Expression"],
        kind,
        *arrays,
        space=space,
        unit=fields["Units"],
        numerator_dof=fields.get("NumeratorDegreesOfFreedom", 1),
        runs=tuple(number - 1 for number in fields.get("Runs", ())),
        notices=tuple(fields["Notices"]),
        ridge=ridge,
        estimable=estimable,
        response=saved_response(job),
        smooth=fields.get("SmoothingMm", saved_smoothing(job)),
        imbalances=fields.get("Imbalances", {}),
        learnt_noise=fields.get("LearntNoise", False),
        is_one_sided=fields.get("OneSided", False),
        epsilon=read("epsilon") if job.has(f"{stem('epsilon')}.json") else None,
        allowance=job.values(allowance, space) if job.has(f"{allowance}.json") else None,
    )


class RoundedContrast(Contrast):
    """A contrast to the float32 precision of its maps, whether or not it was read from them."""

    @classmethod
    def of(cls, contrast: Contrast, z: np.ndarray) -> Contrast:
        """`z` is the contrast's own. It is slower to work out than to read from its map."""
        fields = {name: getattr(contrast, name) for name in Contrast.__dataclass_fields__}
        fields |= {name: _rounded(fields[name]) for name in ("effect", "variance", "stat", "dof")}
        rounded = cls(**fields)
        vars(rounded)["z"] = _rounded(z)  # as it is no field, a changed copy works out its own
        return rounded

    @cached_property
    def z(self) -> np.ndarray:
        return super().z


def _rounded(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)


def saved_smoothing(job: Saved) -> float | None:
    """The width in mm by which the job smoothed its runs, if it had any and did."""
    model = job.provenance.get("model")
    return model.get("smooth") if isinstance(model, dict) else None


def saved_response(job: Saved) -> SubjectResponse | None:
    """The subject's curve, if the job was to learn one."""
    fields = job.provenance.get("response")
    return SubjectResponse(**fields) if fields else None
