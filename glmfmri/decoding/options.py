"""What to decode and how, for keyword arguments, flags and model files."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from glmfmri.options import Choice, Meshes, Names, Options

MOST_PERMUTATIONS = 100_000

ModelName = Literal["auto", "logistic", "softmax", "ridge", "svm", "l1", "regression"]


class DecodingOptions(Options):
    """A cross-validated decoding analysis.

    >>> DecodingOptions(model="ridge", permutations=999).target
    'trial_type'
    """

    other_forms: ClassVar[dict[str, Any]] = {
        "alpha": Literal["auto"],
        "classes": Iterable[float] | None,
    }

    target: str = "trial_type"
    """The column to predict."""

    groups: str = "run"
    """The column that names the runs, which are held out one at a time. With subjects, it may name
    their sites or families, which are then held out whole."""

    subjects: str | None = None
    """The column that names the subjects, who are then held out whole. Each may have one label,
    such as a diagnosis, or patterns of several conditions."""

    covariates: Names = ()
    """Between subjects, columns such as site or age whose effect on each voxel is estimated in
    each training fold, and removed. A continuous target is adjusted for them too."""

    folds: Annotated[int, Field(ge=2)] | None = None
    """The number of folds. By default each run is one, and more than 20 runs are dealt into 10.
    Between subjects it is 5 if each has one label, and otherwise one for each subject. Sites that
    groups names get a fold each."""

    classes: Names = ()
    """Decode only these classes. NAME=A,B merges several into one."""

    train: str | None = None
    """Train only on these rows, as in phase=seen or run=1,2,3. By default, all but those tested."""

    test: str | None = None
    """Test only on these rows, as in phase=imagined. By default, all but those trained on."""

    model: Choice[ModelName] = "auto"
    """Logistic and softmax both mean logistic for two classes and softmax for more; l1 is their
    sparse form, and svm a linear support vector machine. Auto is logistic, but ridge in a
    searchlight and regression for a continuous target."""

    auc: bool = False
    """Test the area under the ROC curve in place of the balanced accuracy: in permutations,
    regions, searchlights and the group."""

    alpha: Annotated[float, Field(gt=0)] | None = None
    """A fixed penalty on the standardised voxels. By default nested validation chooses it, and a
    searchlight uses the number of voxels in the sphere."""

    select: Annotated[int, Field(ge=1)] | None = None
    """Keep this many voxels, ranked by their F statistic in each training fold. It does not apply
    to spheres."""

    centre: bool | None = None
    """Centre each run's patterns on their mean. By default yes, unless class proportions differ
    much between runs."""

    searchlight: Annotated[float, Field(gt=0)] | None = None
    """Also decode from a sphere of this radius, in mm, around each voxel."""

    permutations: Annotated[int, Field(ge=0, le=MOST_PERMUTATIONS)] = 0
    """Repeat the whole validation with labels shuffled within runs, for a p-value; 1000 is
    usual."""

    mesh: Meshes = ()
    """The midthickness surface, or the left and the right one, along which a searchlight on surface
    data measures its radius. By default the one that the patterns were estimated with."""

    blocks: str | None = None
    """The column whose blocks of trials are shuffled whole, or none. By default the column named
    block, if there is one."""

    seed: Annotated[int, Field(ge=0)] = 0
    """Seed of the permutations, and of the folds of subjects."""

    @field_validator("alpha", mode="before")
    @classmethod
    def _auto_is_unset(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value.casefold() == "auto" else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.searchlight and self.model == "l1":
            raise ValueError("A searchlight cannot use the l1 model. Choose ridge or logistic.")
        if self.classes and self.model == "regression":
            raise ValueError(
                "Regression has no classes. Choose rows with train and test instead, as in "
                "trial_type=face for both."
            )
        if not self.subjects and self.covariates:
            raise ValueError(
                "covariates are for decoding between subjects. Name the column of "
                "subjects with the option 'subjects', or leave them out."
            )
        if not self.permutations and not self.subjects:
            draws_nothing = ("seed",) if isinstance(self.model, str) else ()
            self.refuse_idle("blocks", *draws_nothing, remedy="Ask for permutations too")
        if self.subjects and self.blocks:
            raise ValueError(
                "Between subjects, permutations move whole subjects. Leave out blocks."
            )
        return self
