"""What is planted in a simulated study. Maps have one value per voxel, in percent of its mean."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from glmfmri.datasets.anatomy import Anatomy
from glmfmri.datasets.noise import noise_autocorrelation, noise_parameters
from glmfmri.datasets.options import PATTERN, SHARED, SimulationOptions

# MNI centres at least 40 mm apart, so that regions never overlap: the shared region, the pattern
# region, and then one for each of the first ten conditions.
SITES_MM = (
    (0, -84, 6),
    (-42, -80, 0),
    (42, -54, -18),
    (-36, -24, 54),
    (54, -18, 6),
    (-42, 24, 18),
    (36, -54, 48),
    (42, 30, 24),
    (0, 12, 48),
    (-54, -18, 6),
    (-30, -66, 42),
    (0, 48, 0),
)
# Conditions with these names lie where a reader expects them: in the right fusiform gyrus and the
# left parahippocampal gyrus. The second site too is 40 mm from all the others.
_NAMED_SITES_MM = {"face": SITES_MM[2], "house": (-26, -44, -10)}
_NOISE_LEVELS = 9


@dataclass(frozen=True, eq=False, repr=False)
class GroupTruth:
    """The population that subjects are drawn from."""

    effects: dict[str, np.ndarray]
    """Each condition's mean effect at age 40, midway between the two groups."""
    regions: dict[str, np.ndarray]
    """Disjoint boolean maps: "shared", "pattern", and one named after each condition."""
    profile: np.ndarray
    """1 at the centre of a region, falling to 0 at its border."""


@dataclass(frozen=True, eq=False, repr=False)
class NoiseTruth:
    """A subject's noise. Voxel v has the parameters `levels[level[v]]`."""

    kind: str
    tr: float
    sd: float
    levels: list[dict[str, float]]
    level: np.ndarray

    def autocorrelation(self, n_volumes: int) -> np.ndarray:
        """Shape (n_volumes, levels); index the columns by `level` to get each voxel's."""
        of_level = partial(noise_autocorrelation, self.kind, n_volumes, self.tr)
        return np.column_stack([of_level(**parameters) for parameters in self.levels])


@dataclass(frozen=True, eq=False, repr=False)
class SubjectTruth:
    """What all runs of one subject have in common."""

    effects: dict[str, np.ndarray]
    """Each condition's effect, its class pattern included: what a first-level GLM estimates."""
    patterns: dict[str, np.ndarray]
    """Each condition's pattern, with a mean of 0 over the pattern region and over conditions."""
    delays: dict[str, float]
    """Seconds by which each region responds later than the canonical response."""
    noise: NoiseTruth


@dataclass(frozen=True, eq=False, repr=False)
class RunTruth:
    """What is planted in one run."""

    group: GroupTruth
    subject: SubjectTruth
    active: np.ndarray
    """Boolean map of the voxels in any region."""
    active_amplitudes: np.ndarray
    """Each event's amplitude in those voxels, shape (events, active voxels)."""
    spikes: np.ndarray
    """Indices of the volumes with a spike."""
    non_steady: int

    @property
    def amplitudes(self) -> np.ndarray:
        """Each event's amplitude, shape (events, voxels), in the order of the events table."""
        amplitudes = np.zeros((len(self.active_amplitudes), len(self.active)), np.float32)
        amplitudes[:, self.active] = self.active_amplitudes
        return amplitudes


def plant_group(options: SimulationOptions, anatomy: Anatomy) -> GroupTruth:
    """Lay out the regions, which depend on no seed."""
    names = [SHARED, PATTERN, *(conditions := options.conditions)]
    if options.columns:
        active = np.arange(round(options.active_share * options.columns))
        profiles = {name: np.zeros(options.columns) for name in names}
        for name, stretch in zip(names, np.array_split(active, len(names)), strict=True):
            profiles[name][stretch] = 1
    else:
        profiles = _sphere_profiles(names, anatomy.coordinates, options.region_radius)
    common = profiles[SHARED] + profiles[PATTERN]
    effects = {name: options.effect * (common + profiles.get(name, 0)) for name in conditions}
    regions = {name: profile > 0 for name, profile in profiles.items()}
    return GroupTruth(effects, regions, np.sum(list(profiles.values()), axis=0))


def _sphere_profiles(names: list[str], points: np.ndarray, radius: float) -> dict[str, np.ndarray]:
    profiles = {}
    names = names[: len(SITES_MM)]
    taken = [_NAMED_SITES_MM.get(name) for name in names]
    free = (site for site in SITES_MM if site not in taken)
    for name in names:
        centre = _NAMED_SITES_MM.get(name) or next(free)
        outward = np.clip(2 * np.linalg.norm(points - centre, axis=1) / radius - 1, 0, 1)
        profiles[name] = (1 + np.cos(np.pi * outward)) / 2
    return profiles


def plant_subject(
    options: SimulationOptions, anatomy: Anatomy, group: GroupTruth, expected: float, rng: Generator
) -> SubjectTruth:
    """Draw one subject, whose response is `expected` to be that multiple of the population's."""
    gain = np.zeros(anatomy.n_voxels)
    for region in group.regions.values():
        gain[region] = expected + options.subject_sd * rng.standard_normal()
    delays = options.delay + options.delay_sd * partly_shared(1, len(group.regions), rng)[0]
    pattern_rng, noise_rng = rng.spawn(2)
    patterns = _class_patterns(options, group.regions[PATTERN], pattern_rng)
    effects = {name: gain * effect + patterns[name] for name, effect in group.effects.items()}
    by_region = dict(zip(group.regions, delays.tolist(), strict=True))
    return SubjectTruth(effects, patterns, by_region, _plant_noise(options, anatomy, noise_rng))


def partly_shared(rows: int, columns: int, rng: Generator) -> np.ndarray:
    """Standard normal values, half of whose variance is common to their row."""
    return (rng.standard_normal((rows, 1)) + rng.standard_normal((rows, columns))) / np.sqrt(2)


def _class_patterns(
    options: SimulationOptions, region: np.ndarray, rng: Generator
) -> dict[str, np.ndarray]:
    patterns = np.zeros((len(options.conditions), len(region)))
    values = rng.standard_normal((len(patterns), region.sum()))
    if min(values.shape) > 1:
        values -= values.mean(axis=0)
        values -= values.mean(axis=1, keepdims=True)
        patterns[:, region] = options.effect * options.pattern * values / values.std()
    return dict(zip(options.conditions, patterns, strict=True))


def _plant_noise(options: SimulationOptions, anatomy: Anatomy, rng: Generator) -> NoiseTruth:
    """Draw a subject's size of noise, and how its autocorrelation varies over the brain."""
    sd = options.noise_sd * float(np.exp(options.noise_spread * rng.standard_normal()))
    central = noise_parameters(options.noise, options.tr, **options.noise_parameters)
    if options.noise_variation == 0 or options.noise == "white":
        return NoiseTruth(options.noise, options.tr, sd, [central], np.zeros(anatomy.n_voxels, int))
    # As in real data, the noise has the shortest memory in white matter.
    memory = anatomy.random_fields(1, 30.0, rng)[0] - anatomy.white_matter
    level = memory.argsort().argsort() * _NOISE_LEVELS // anatomy.n_voxels
    factors = 4.0 ** (options.noise_variation * np.linspace(-1, 1, _NOISE_LEVELS))
    levels = [_lengthen_memory(central, factor) for factor in factors.tolist()]
    return NoiseTruth(options.noise, options.tr, sd, levels, level)


def _lengthen_memory(parameters: dict[str, float], factor: float) -> dict[str, float]:
    if "knee" in parameters:
        return parameters | {"knee": float(np.clip(parameters["knee"] * factor, 1e-4, 10))}
    rho = parameters["rho"]
    return parameters | {"rho": float(np.copysign(min(abs(rho) ** (1 / factor), 0.999), rho))}
