"""Why contrast maps get no noise components.

A response is planted in a fifth of the voxels of real rest. Each run is fitted by default, and with
the principal components of the voxels with |z| < QUIET_Z as confounds, as GLMdenoise chooses them.
The network is the fifth of voxels that correlate most with a random seed.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.design import Design
from glmfmri.glm.run_fit import FactoredDesign
from validation.data import data_folder
from validation.noise import rest_datasets
from validation.noise_trials import random_events, two_sided
from validation.null_maps import RATES_EACH, NullMaps, group_p
from validation.page import Default, Section, markdown_table

COMPONENTS, VOLUMES, VOXELS = 6, 200, 400
NETWORKS, GROUP, PLANTED_T = 2, 10, 3.0
QUIET_Z, METHODS = 3.0, ("None (default)", "Of the quiet voxels")
CELLS = 2 * RATES_EACH  # those of the default, in runs and in groups


def fit(data: np.ndarray, events: pd.DataFrame, tr: float, confounds=None) -> np.ndarray:
    """The p, z and effect of `a`, (3, voxels)."""
    run = gf.Run(data, events, confounds, tr=tr)
    con = gf.fit_glm(run, np.ones(data.shape[1], bool), scale="none").contrast("a")
    return np.array([two_sided(con.p), con.z, con.effect])


def components(data: np.ndarray, design: Design) -> np.ndarray:
    """(volumes, COMPONENTS) of `data`, without its drift and scaled by each voxel's noise."""
    factors = FactoredDesign.of(design).factors
    nuisance = factors.basis[:, : factors.nuisance_rank]
    noise = (data - factors.basis @ (factors.basis.T @ data)).std(axis=0)
    series = (data - nuisance @ (nuisance.T @ data)) / noise
    return np.linalg.eigh(series @ series.T)[1][:, -COMPONENTS:]


def one_group(subjects: list[np.ndarray], tr: float, kind: str, seed: int) -> dict[str, dict]:
    """Each method's null maps and power, in a group of runs in which one network responds."""
    rng = np.random.default_rng(seed)
    correlations = np.mean([np.corrcoef(data.T) for data in subjects], axis=0)
    closeness = correlations[rng.integers(len(correlations))]
    network = closeness > np.quantile(closeness, 0.8)
    responding = {name: [] for name in METHODS}
    for number in range(GROUP):
        data = subjects[number % len(subjects)]
        start = rng.integers(max(len(data) - VOLUMES, 0) + 1)
        data = data[start : start + VOLUMES]
        events = random_events(kind, len(data) * tr, rng)
        _, z, effect = fit(data, events, tr)
        design = gf.design_matrix(events, tr * np.arange(len(data)))
        data = data + np.outer(design.frame["a"], PLANTED_T * effect / z * network)
        plain = fit(data, events, tr)
        confounds = components(data[:, np.abs(plain[1]) < QUIET_Z], design)
        for name, maps in zip(METHODS, (plain, fit(data, events, tr, confounds)), strict=True):
            responding[name].append(maps)
    results = {}
    for name in METHODS:
        p, _, effects = np.swapaxes(responding[name], 0, 1)
        results[name] = {
            "runs": list(p[:, ~network]),
            "group": group_p(effects[:, ~network]),
            "power": np.mean(p[:, network] < 0.001),
        }
    return results


def rest_sets(folder: Path) -> list[tuple[list[np.ndarray], float]]:
    parcels = [np.load(path)["bold"] for path in sorted(folder.glob("rest-hcp-parcels/*.npz"))]
    sets = []
    for subjects, tr in [*rest_datasets(folder).values(), (parcels, 0.72)]:
        varied = np.flatnonzero(np.all([data.std(axis=0) > 0 for data in subjects], axis=0))
        chosen = varied[:: 1 + len(varied) // VOXELS]
        sets.append(([data[:, chosen].astype(float) for data in subjects], tr))
    return sets


def null_maps(groups: list[dict], method: str) -> tuple[NullMaps, NullMaps]:
    """Those of the runs, and of the groups."""
    runs = [p for group in groups for p in group[method]["runs"]]
    return NullMaps(runs), NullMaps([group[method]["group"] for group in groups])


def section(groups: list[dict]) -> str:
    rows = [
        [
            name,
            *(", ".join(nulls.cells()) for nulls in null_maps(groups, name)),
            f"{np.mean([group[name]['power'] for group in groups]):.0%}",
        ]
        for name in METHODS
    ]
    return f"""
## Noise components in contrast maps

Some packages learn confounds from a run's own voxels. This is why glmfmri does not do so for
contrast maps. A response of t = {PLANTED_T:g} is planted in one network of real rest, in
{len(groups)} groups of {GROUP} runs. The runs are fitted without such confounds, and with
{COMPONENTS} principal components of the voxels that seem not to respond. Cells give
[the three rates](#how-to-read-this-page) outside the network, and power at p < 0.001 inside it.

{markdown_table(["Components", "Runs", "Groups", "Power"], rows)}

The components take in some of the network's response. Subtracting them gives the other voxels an
opposite effect, which is alike in every subject. So `denoise` is for trial estimates only.
"""


def validate() -> Section:
    groups = [
        one_group(subjects, tr, ("block", "event")[k % 2], NETWORKS * number + k)
        for number, (subjects, tr) in enumerate(rest_sets(data_folder()))
        for k in range(NETWORKS)
    ]
    of_runs, of_groups = null_maps(groups, METHODS[0])
    judged = {"Runs": of_runs, "Groups": of_groups}
    missed = [name for name, nulls in judged.items() if not nulls.holds(CELLS)]
    default = Default("A subject's t, beside a response", "Real rest", of_runs.figures)
    return Section(section(groups), [default], missed)
