"""Build the run on which speed and memory are measured, once, outside the project.

    python benchmarks/reference_run.py [--cache FOLDER]

The reference run has 300 volumes at TR 2 s on a 97×115×97 grid of 2 mm voxels, the MNI brain mask,
4 conditions and 24 confounds. It is float32, with noise throughout the head, and is compressed by
zlib at the level that nibabel uses.
"""

import argparse
import gzip
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, special

DEFAULT_CACHE = Path(tempfile.gettempdir()) / "glmfmri-benchmarks"
CONDITIONS = ("face", "house", "tool", "word")
CONTRASTS = {"faceVsHouse": "face - house", "toolVsWord": "tool - word", "face": "face"}

FIELD_OF_VIEW_MM = np.array([194.0, 230.0, 194.0])
CORNER_MM = (-96.5, -132.5, -78.5)
SCALP_MM = 12.0
ACTIVE_CENTRES_MM = ((40, -52, -18), (-26, -44, -10), (-48, -66, -2), (-46, 18, 22))


@dataclass(frozen=True)
class Recipe:
    """What to build. Another `seed` is another subject with the same active regions."""

    n_volumes: int = 300
    voxel_mm: float = 2.0
    tr: float = 2.0
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.n_volumes}x{self.voxel_mm:g}mm-tr{self.tr:g}-seed{self.seed}"


REFERENCE = Recipe()


@dataclass(frozen=True)
class RunFiles:
    bold: Path
    mask: Path
    events: Path
    confounds: Path


def build(recipe: Recipe = REFERENCE, cache: Path = DEFAULT_CACHE) -> RunFiles:
    """The files of a run, written unless the cache has them already."""
    folder = cache / ("reference" if recipe == REFERENCE else recipe.name)
    names = ("bold.nii.gz", "mask.nii.gz", "events.tsv", "confounds.tsv")
    files = RunFiles(*(folder / name for name in names))
    if files.bold.exists():
        return files
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(recipe.seed)
    mask, events, confounds = brain_mask(recipe), make_events(recipe, rng), motion(recipe, rng)
    mask.to_filename(files.mask)
    events.to_csv(files.events, sep="\t", index=False)
    confounds.to_csv(files.confounds, sep="\t", index=False, float_format="%.8g")
    unfinished = folder / "bold.unfinished"
    write_series(unfinished, recipe, mask, volumes(recipe, mask, events, confounds, rng))
    unfinished.replace(files.bold)
    return files


def brain_mask(recipe: Recipe) -> nib.Nifti1Image:
    from nilearn.datasets import load_mni152_brain_mask
    from nilearn.image import resample_img

    shape = tuple(np.round(FIELD_OF_VIEW_MM / recipe.voxel_mm).astype(int))
    affine = nib.affines.from_matvec(np.eye(3) * recipe.voxel_mm, CORNER_MM)
    resampled = resample_img(load_mni152_brain_mask(), affine, shape, interpolation="nearest")
    return nib.Nifti1Image(resampled.get_fdata().astype(np.uint8), affine)


def make_events(recipe: Recipe, rng: np.random.Generator) -> pd.DataFrame:
    """A 3 s trial about every 7 s, conditions in random order."""
    slots = np.arange(8.0, recipe.n_volumes * recipe.tr - 16, 7.0)
    return pd.DataFrame(
        {
            "onset": np.round(slots + rng.uniform(0, 3, len(slots)), 2),
            "duration": 3.0,
            "trial_type": rng.permutation(np.resize(CONDITIONS, len(slots))),
        }
    )


def motion(recipe: Recipe, rng: np.random.Generator) -> pd.DataFrame:
    """Six random walks, their differences and the squares of both."""
    names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    steps = rng.normal(size=(recipe.n_volumes, 6)) * np.repeat([0.02, 0.0004], 3)
    walks = pd.DataFrame(steps.cumsum(axis=0), columns=names)
    linear = walks.join(walks.diff().fillna(0.0).add_suffix("_derivative1"))
    return linear.join((linear**2).add_suffix("_power2"))


def responses(recipe: Recipe, events: pd.DataFrame) -> np.ndarray:
    """(volumes, conditions): boxcars convolved with a double gamma of unit area."""

    def step_response(seconds: np.ndarray) -> np.ndarray:
        seconds = np.maximum(seconds, 0)
        return (6 * special.gammainc(6, seconds) - special.gammainc(16, seconds)) / 5

    lags = np.arange(recipe.n_volumes)[:, None] * recipe.tr - events["onset"].to_numpy()
    trials = step_response(lags) - step_response(lags - events["duration"].to_numpy())
    return trials @ (events["trial_type"].to_numpy()[:, None] == np.array(CONDITIONS))


def volumes(
    recipe: Recipe,
    mask: nib.Nifti1Image,
    events: pd.DataFrame,
    confounds: pd.DataFrame,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Baseline × (1 + activation + motion + AR(1) noise + white noise) in the head, 0 outside."""
    brain = mask.get_fdata() > 0
    head = ndimage.distance_transform_edt(~brain, sampling=recipe.voxel_mm) <= SCALP_MM
    places = nib.affines.apply_affine(mask.affine, np.argwhere(head))

    def smooth_field(low: float, high: float) -> np.ndarray:
        field = ndimage.gaussian_filter(rng.normal(size=head.shape), 8 / recipe.voxel_mm)[head]
        return low + (high - low) * special.ndtr(field / field.std())

    baseline = np.where(brain[head], 1.0, 0.35) * smooth_field(8000, 12000)
    memory, motion_gain = smooth_field(0.1, 0.85), smooth_field(-0.01, 0.01)
    distances = np.linalg.norm(places - np.array(ACTIVE_CENTRES_MM)[:, None], axis=2)
    effects = 0.02 * np.exp(-0.5 * (distances / 8) ** 2)
    slow = rng.normal(size=len(places))
    volume = np.zeros(head.shape, np.float32, order="F")
    for response, shift in zip(responses(recipe, events), confounds["trans_z"], strict=True):
        slow = memory * slow + np.sqrt(1 - memory**2) * rng.normal(size=len(places))
        noise = 0.008 * slow + 0.006 * rng.normal(size=len(places))
        volume[head] = baseline * (1 + response @ effects + shift * motion_gain + noise)
        yield volume


def write_series(
    path: Path, recipe: Recipe, mask: nib.Nifti1Image, series: Iterator[np.ndarray]
) -> None:
    header = nib.Nifti1Header()
    header.set_data_shape((*mask.shape, recipe.n_volumes))
    header.set_data_dtype(np.float32)
    header.set_qform(mask.affine, "mni")
    header.set_sform(mask.affine, "mni")
    header.set_zooms((recipe.voxel_mm,) * 3 + (recipe.tr,))
    header.set_xyzt_units("mm", "sec")
    with gzip.open(path, "wb", compresslevel=1) as file:
        header.write_to(file)
        for volume in series:
            file.write(volume.tobytes(order="F"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the reference run.")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE)
    print(build(cache=parser.parse_args().cache).bold.parent)
