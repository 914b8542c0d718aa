"""The means of 400 regions in 100 maps on the reference grid, against reading those maps.

python benchmarks/regions.py [--repeats N]
"""

import argparse
import shutil
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
from reference_run import REFERENCE, brain_mask
from scipy import ndimage, spatial

import glmfmri as gf

MAPS, REGIONS = 100, 400


def write_inputs(folder: Path, ending: str) -> tuple[list[Path], Path]:
    """Smooth maps with zeros outside the brain, and an atlas whose parcels fill it."""
    mask, rng = brain_mask(REFERENCE), np.random.default_rng(0)
    inside = mask.get_fdata() > 0
    voxels, labels = np.argwhere(inside), np.zeros(inside.shape, np.int16)
    labels[inside] = spatial.KDTree(rng.choice(voxels, REGIONS, replace=False)).query(voxels)[1] + 1
    nib.Nifti1Image(labels, mask.affine).to_filename(atlas := folder / "atlas.nii.gz")
    values = ndimage.gaussian_filter(rng.normal(size=inside.shape), 1.5) * inside
    maps = [folder / f"sub-{k:03}_effect{ending}" for k in range(MAPS)]
    nib.Nifti1Image(values.astype(np.float32), mask.affine).to_filename(maps[0])
    for path in maps[1:]:
        shutil.copy(maps[0], path)
    return maps, atlas


def read(maps: list[Path]) -> None:
    for path in maps:
        nib.load(path, mmap=False).get_fdata()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, region_table = parser.parse_args().repeats, gf.region_table
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    print("| Files | `region_table` (CPU) | nibabel's `get_fdata` | Ratio |\n|---|---|---|---|")
    for ending in (".nii.gz", ".nii"):
        with tempfile.TemporaryDirectory() as folder:
            maps, atlas = write_inputs(Path(folder), ending)
            times = []
            for _ in range(repeats):
                start = time.process_time()
                assert len(region_table(maps, atlas)) == MAPS * REGIONS
                middle = time.process_time()
                read(maps)
                times.append((middle - start, time.process_time() - middle))
        ours, reading = map(statistics.median, zip(*times, strict=True))
        print(f"| `{ending}` | {ours:.2f} s | {reading:.2f} s | {ours / reading:.2f} |")


if __name__ == "__main__":
    main()
