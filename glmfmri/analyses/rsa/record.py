"""What is saved of a similarity analysis, and of its group test."""

from typing import Annotated

from glmfmri.analyses.rsa.options import GroupRsaOptions, RsaSettings
from glmfmri.results.provenance import AS_SAVED, Input, Provenance

ARRAYS, SPHERE_RDMS = "rdms.npz", "sphereRdms"


class _OfDistances(Provenance):
    options: Annotated[RsaSettings, AS_SAVED]
    prefix: str
    conditions: list[str]
    regions: list[str]
    maps: dict[str, str]
    """For each map of the searchlight, its file's name without the extension."""


class RsaRecord(_OfDistances):
    patterns: Input
    models: dict[str, str]
    """What each model predicts, in words."""
    runs: int
    is_geodesic: bool


class GroupRsaRecord(_OfDistances):
    test: Annotated[GroupRsaOptions, AS_SAVED]
    inputs: list[Input]
    subjects: list[str]
    models: list[str]
    subjects_methods: str
    """How the first subject's distances were measured."""
