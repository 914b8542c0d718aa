"""Fit one subject, load the saved contrasts, and draw what survives correction.

python pipelines/contrast_maps.py OUT

The simulated subject has a region for each condition and two that respond to all. The mean against
baseline finds every region, a difference finds two with opposite signs, and the F test finds those
that tell any conditions apart.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from nilearn.plotting import plot_glass_brain

import glmfmri as gf
from glmfmri.datasets import simulate_study, write_bids

MODEL = Path(__file__).with_suffix(".toml")


def main(out: Path) -> dict[str, dict[str, float]]:
    """For each contrast, the share of each planted region's voxels that survive."""
    study = simulate_study(subjects=1, conditions=("face", "house", "tool"), pattern=0)
    write_bids(study, out / "bids")
    result = gf.run_study(out / "bids", out / "results", MODEL, report=False)
    names = list(gf.read_model_file(MODEL).contrasts)
    figure, found = Figure(figsize=(8, 2.8 * len(names)), dpi=110), {}
    for name, panel in zip(names, figure.subplots(len(names)), strict=True):
        contrast = gf.load_contrast(result.out, name, subject="01")
        surviving = np.nan_to_num(gf.threshold(contrast, "bonferroni").image().get_fdata())
        values = surviving[study.anatomy.mask]
        found[name] = {
            region: float(np.mean(values[voxels] != 0))
            for region, voxels in study.truth.regions.items()
        }
        plot_glass_brain(
            study.anatomy.image(values),
            axes=panel,
            figure=figure,
            plot_abs=False,
            symmetric_cbar=True,
        )
        panel.set_title(
            f"{contrast.expression}: z of the {contrast.kind} test, Bonferroni 5%", fontsize=10
        )
    figure.savefig(out / "contrast_maps.png")
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="folder for the dataset, its results and the figure")
    for name, shares in main(parser.parse_args().out).items():
        print(f"{name}: " + ", ".join(f"{region} {share:.0%}" for region, share in shares.items()))
