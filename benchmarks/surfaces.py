"""Time a smoothed fit of a CIFTI run beside Connectome Workbench's smoothing alone.

    python benchmarks/surfaces.py [--repeats N] [--volumes N] [--peer-volumes N]

The run has the size of an HCP run: 91,282 grayordinates and 1,200 volumes. Its meshes are
fsaverage's midthickness surfaces with fsLR's 32,492 vertices, and its subcortical structures are
balls of their usual sizes. Both tools smooth by 6 mm. `wb_command` must be installed. It takes many
minutes, so `--peer-volumes` can give it a shorter run, whose time is a lower bound.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from harness import OUT, compile_bytecode, conditions, measure, python, table
from nibabel.cifti2 import BrainModelAxis, SeriesAxis
from scipy.spatial import KDTree

from glmfmri.datasets.cortex import SIDES, mesh_image, sphere_faces
from glmfmri.io.meshes import read_mesh
from glmfmri.io.smoothing import FWHM_PER_SIGMA
from glmfmri.io.standard_meshes import installed_fsaverage5

FWHM, TR, VERTICES = 6, 0.72, 32_492
CORTEX = {"Left": 29_696, "Right": 29_716}
PAIRED = {
    "Accumbens": (135, 140),
    "Amygdala": (315, 332),
    "Caudate": (728, 755),
    "Cerebellum": (8709, 9144),
    "DiencephalonVentral": (706, 712),
    "Hippocampus": (764, 795),
    "Pallidum": (297, 260),
    "Putamen": (1060, 1010),
    "Thalamus": (1288, 1248),
}
VOXELS = {"BrainStem": 3472} | {
    name + side: size
    for name, sizes in PAIRED.items()
    for side, size in zip(CORTEX, sizes, strict=True)
}


def midthickness(side: str) -> tuple[np.ndarray, np.ndarray]:
    """Points of an even spiral on fsaverage's sphere, carried to its midthickness surface."""
    (sphere, faces), (white, _), (pial, _) = (
        read_mesh(installed_fsaverage5(kind, side)) for kind in ("sphere", "white", "pial")
    )
    height, angle = np.linspace(-1, 1, VERTICES), np.pi * (3 - 5**0.5) * np.arange(VERTICES)
    width = np.sqrt(1 - height**2)
    spiral = np.column_stack([height, width * np.cos(angle), width * np.sin(angle)])
    near = faces[KDTree(sphere[faces].mean(axis=1)).query(100 * spiral, 4)[1]]
    weights = np.linalg.solve(sphere[near].swapaxes(-1, -2), spiral[:, None, :, None])[..., 0]
    best = np.arange(VERTICES), weights.min(axis=-1).argmax(axis=-1)
    shares = weights[best] / weights[best].sum(axis=1, keepdims=True)
    return np.einsum("vc,vcx->vx", shares, (white + pial)[near[best]] / 2), sphere_faces(spiral)


def build(folder: Path, volumes: int) -> None:
    axes = []
    for letter, side in SIDES.items():
        mesh_image(*midthickness(side), f"Cortex{side}").to_filename(folder / f"{letter}.surf.gii")
        axes.append(BrainModelAxis.from_mask(np.arange(VERTICES) < CORTEX[side], f"Cortex{side}"))
    shape = (91, 109, 91)
    indices = np.indices(shape).reshape(3, -1).T
    for centre, (name, size) in zip(np.ndindex(3, 3, 3), VOXELS.items(), strict=False):
        distances = np.linalg.norm(indices - 15 - 30 * np.array(centre), axis=1)
        inside = (distances.argsort(kind="stable").argsort() < size).reshape(shape)
        axes.append(BrainModelAxis.from_mask(inside, name, np.diag([2.0, 2, 2, 1])))
    axis = sum(axes[1:], axes[0])
    data = 1000 + 10 * np.random.default_rng(0).standard_normal((volumes, len(axis)), np.float32)
    image = nib.Cifti2Image(data, (SeriesAxis(0, TR, volumes), axis))
    image.nifti_header.set_intent("ConnDenseSeries")
    image.to_filename(folder / "bold.dtseries.nii")
    onsets = np.arange(5, TR * volumes - 20, 20)
    events = {"onset": onsets, "duration": 12, "trial_type": np.resize(["a", "b"], len(onsets))}
    pd.DataFrame(events).to_csv(folder / "events.tsv", sep="\t", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--volumes", type=int, default=1200)
    parser.add_argument("--peer-volumes", type=int)
    arguments = parser.parse_args()
    if (workbench := shutil.which("wb_command")) is None:
        raise SystemExit("Install Connectome Workbench, so that wb_command is on the PATH.")
    compile_bytecode()
    with tempfile.TemporaryDirectory() as name:
        build(folder := Path(name), arguments.volumes)
        bold, left, right = (folder / f for f in ("bold.dtseries.nii", "L.surf.gii", "R.surf.gii"))
        fit = ["fit", bold, "--events", folder / "events.tsv", "--contrast", "a - b", "-o", OUT]
        smooth = ["--smooth", FWHM, "--mesh", left, right, "--no-report"]
        sigma, result = FWHM / FWHM_PER_SIGMA, folder / "smooth.dtseries.nii"
        peer_bold, count = bold, arguments.peer_volumes or arguments.volumes
        if count != arguments.volumes:
            (short := folder / "short").mkdir()
            build(short, count)
            peer_bold = short / bold.name
        theirs = [workbench, "-cifti-smoothing", peer_bold, sigma, sigma, "COLUMN", result]
        commands = {
            "glmfmri: smooth, fit and write": python("-m", "glmfmri", *fit, *smooth),
            f"Workbench: smooth {count:,} volumes": [
                *theirs,
                "-left-surface",
                left,
                "-right-surface",
                right,
            ],
        }
        times = measure(commands, arguments.repeats)
    rows = [[name, found.time_text, found.memory_text] for name, found in times.items()]
    ours, peer = times.values()
    print(table(["Job", "Time", "Peak memory"], rows))
    print(f"\nThe ratio is {ours.seconds / peer.seconds:.2f}. {conditions(arguments.repeats)}")


if __name__ == "__main__":
    main()
