"""How a map is thresholded, for keyword arguments, flags and model files."""

from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from glmfmri.errors import OptionError
from glmfmri.options import Choice, Meshes, Options, name_equals

Sided = Literal["two", "positive", "negative"]
Method = Literal["fdr", "bonferroni", "uncorrected"]
Familywise = Literal["voxel", "cluster", "tfce"]

MOST_PERMUTATIONS = 1_000_000


class ThresholdOptions(Options):
    """How any contrast is corrected for the number of voxels tested."""

    threshold: Choice[Method] = "fdr"
    """Correction for the number of voxels tested."""

    alpha: Annotated[float, Field(gt=0, le=0.5)] | None = None
    """Error rate: 0.05 by default, or 0.001 for an uncorrected threshold."""

    sided: Choice[Sided] = "two"
    """Which effects a t test looks for: two for both signs, positive or negative."""

    beyond: Annotated[float, Field(gt=0)] | None = None
    """Test that an effect exceeds this size, in the effects' unit, not just that it is not 0."""

    within_size: Annotated[float, Field(gt=0)] | None = None
    """Test that an effect lies within ± this size, in the effects' unit: an equivalence test. It
    may be written as within, wherever that does not name within-subject factors."""

    min_cluster_size: Annotated[int, Field(ge=0)] = 1
    """Leave out clusters with fewer voxels or vertices. This is not a correction."""

    connectivity: Choice[Literal[6, 18, 26]] = 6
    """Voxels are neighbours if they share a face (6), also an edge (18) or also a corner (26)."""

    mesh: Meshes = ()
    """Surface meshes, which clusters of vertices need. For CIFTI, the left and then the right."""

    peaks_per_cluster: Annotated[int, Field(ge=1, le=1000)] = 3
    """The most local maxima that the table of peaks lists for one cluster."""

    peak_distance: Annotated[float, Field(ge=0)] = 8.0
    """The least distance between two listed peaks of one cluster, in mm."""

    across_contrasts: bool = False
    """Correct all contrasts together, so that the error rate holds over them all."""

    conjunctions: Annotated[tuple[str, ...], name_equals(" & ")] = ()
    """Each NAME=A & B, with the names of contrasts: where all of those effects are present."""

    aliases: ClassVar[dict[str, str]] = {"within_size": "within"}

    @classmethod
    def _respelt(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A number for within is a size. A group's within-subject factors are never a number."""
        if not isinstance(settings.get("within"), Real):
            return dict(settings)
        if settings.get("within_size") is not None:
            raise OptionError("within and within_size both give a size. Leave one out.")
        others = {name: value for name, value in settings.items() if name != "within"}
        return others | {"within_size": settings["within"]}

    @property
    def size(self) -> float | None:
        """The size that effects are tested against, by `beyond` or `within_size`, if any."""
        return self.beyond or self.within_size

    @property
    def size_test(self) -> str:
        """beyond or within, or nothing for the ordinary test against 0."""
        return "beyond" if self.beyond else "within" if self.within_size else ""

    @property
    def sided_of_edges(self) -> Sided:
        """Which of +`size` and −`size` effects are tested against. Equivalence needs both."""
        return "two" if self.within_size else self.sided

    @property
    def size_words(self) -> str:
        """The test of a size in words, such as "within ±0.1", or nothing if there is none."""
        sign = {"two": "±", "positive": "+", "negative": "−"}[self.sided_of_edges]
        return f"{self.size_test} {sign}{self.size:g}" if self.size else ""

    def sided_of(self, kind: str) -> Sided:
        """How the z of a t or F test is read. F and equivalence have only an upper tail."""
        return self.sided if kind == "t" and not self.within_size else "positive"

    def check_size(self, name: str, kind: str) -> None:
        """Raise if a size is to be tested, and the contrast `name` is of the `kind` F."""
        if self.size and kind != "t":
            raise OptionError(
                f"{self.size_test} needs one effect, and {name!r} is an F test of several. Name "
                "only t contrasts, such as each of its rows."
            )

    @property
    def conjunction_parts(self) -> dict[str, list[str]]:
        """The names of each conjunction's contrasts, by its own name."""
        return dict(map(_split_conjunction, self.conjunctions))

    @property
    def level(self) -> float:
        """`alpha`, or its default for the method."""
        return self.alpha or (0.001 if self.threshold == "uncorrected" else 0.05)

    @property
    def bound_level(self) -> float:
        """The error rate of the bounds on active voxels. An uncorrected `alpha` is not one."""
        return 0.05 if self.threshold == "uncorrected" else self.level

    @property
    def needs_neighbours(self) -> bool:
        """Whether the test needs to know which columns are neighbours."""
        return self.min_cluster_size > 1

    @field_validator("conjunctions")
    @classmethod
    def _named_once_each(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        if len(dict(map(_split_conjunction, texts))) < len(texts):
            raise ValueError("give each conjunction a name of its own")
        return texts

    @model_validator(mode="after")
    def _corrects(self) -> Self:
        if self.across_contrasts and self.threshold == "uncorrected":
            raise ValueError(
                "An uncorrected threshold is not corrected across contrasts either. Leave out one "
                "of the two options."
            )
        if self.size:
            self.refuse_idle("conjunctions", remedy="Test the size of each contrast on its own")
        if self.within_size:
            self.refuse_idle("sided", "beyond", remedy="within tests both sides. Ask for it apart")
        return self


def _split_conjunction(text: str) -> tuple[str, list[str]]:
    name, _, listed = text.partition("=")
    parts = list(dict.fromkeys(part.strip() for part in listed.split("&")))
    if not name.strip() or len(parts) < 2 or "" in parts:
        raise ValueError("give a name and two contrasts or more, as in 'both=faces & houses'")
    return name.strip(), parts


class InferenceOptions(ThresholdOptions):
    """How a map is thresholded, including by permutation where the data are at hand.

    These are the keywords of `threshold`.

    >>> InferenceOptions(threshold="bonferroni", sided="positive").level
    0.05
    """

    permutations: Annotated[int, Field(ge=0, le=MOST_PERMUTATIONS)] = 0
    """Permutations for family-wise p-values, which then threshold the map; 5000 is usual."""

    tfce: bool = False
    """With permutations, also use threshold-free cluster enhancement."""

    cluster_threshold: Annotated[float, Field(gt=0, lt=0.5)] = 0.001
    """The uncorrected p that forms clusters for the permutation test of cluster mass."""

    fwe: Choice[Familywise | None] = None
    """Which permutation test thresholds the map: voxel (the maximum statistic), cluster (mass) or
    tfce. By default voxel, or tfce if that is asked for."""

    seed: Annotated[int, Field(ge=0)] = 0
    """Seed of the random permutations."""

    @staticmethod
    def of(options: ThresholdOptions) -> "InferenceOptions":
        """Any options of a threshold, with no permutations if they have no such setting."""
        if isinstance(options, InferenceOptions):
            return options
        given = options.model_fields_set & ThresholdOptions.model_fields.keys()
        return InferenceOptions(**{name: getattr(options, name) for name in given})

    @staticmethod
    def asked(threshold: Any) -> "InferenceOptions":
        """The argument `threshold` of a result's `save`."""
        if not isinstance(threshold, InferenceOptions | None):
            raise OptionError(
                f"threshold cannot be a {type(threshold).__name__}. Give its options as in "
                "threshold=gf.InferenceOptions(alpha=0.01)."
            )
        return threshold or InferenceOptions()

    @property
    def correction(self) -> str:
        """What thresholds the map, as file names give it, such as fdr or fweCluster."""
        return f"fwe{self.familywise.title()}" if self.permutations else self.threshold

    @property
    def familywise(self) -> Familywise:
        """The family-wise test that thresholds the map: `fwe`, or else TFCE or voxelwise."""
        return self.fwe or ("tfce" if self.tfce else "voxel")

    @property
    def needs_tfce(self) -> bool:
        """Whether threshold-free cluster enhancement is to be computed."""
        return self.tfce or self.fwe == "tfce"

    @property
    def needs_neighbours(self) -> bool:
        """Whether the test needs to know which columns are neighbours."""
        return super().needs_neighbours or self.needs_tfce or self.fwe == "cluster"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.tfce or self.fwe) and not self.permutations:
            raise ValueError(
                "TFCE and family-wise p-values come from permutations. Ask for them too, as in "
                "--permutations 5000."
            )
        if self.within_size and (self.needs_tfce or self.fwe == "cluster"):
            raise ValueError(
                "Clusters and TFCE cannot hold their level under within: a cluster may join "
                "effects at both edges, which no rearrangement imitates, and it would not show "
                "that all its voxels are within the size. Use fwe = 'voxel'."
            )
        if self.within_size:
            self.refuse_idle("cluster_threshold", remedy="within tests no clusters. Test beyond")
        if not self.permutations:
            self.refuse_idle("cluster_threshold", "seed", remedy="Ask for permutations too")
        if self.permutations and self.threshold != "fdr":
            raise ValueError(
                "With permutations the thresholded map is family-wise corrected, so it cannot also "
                f"be {self.threshold}. Leave out one of the two options."
            )
        return self
