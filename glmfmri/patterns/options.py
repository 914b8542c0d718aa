"""The options of single-trial estimation, those that it cannot honour, and its record."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, FiniteFloat, field_validator, model_validator

from glmfmri.design import get_response
from glmfmri.design.responses import LEARNT
from glmfmri.errors import OptionError
from glmfmri.glm.response import SubjectResponse
from glmfmri.glm.trials.estimates import Estimator, Method
from glmfmri.options import Names, Options, Several, changed
from glmfmri.results.provenance import AS_SAVED
from glmfmri.runs.model import Model
from glmfmri.runs.record import RunsRecord

_MODULATED = "Each trial gets its own amplitude, and the table keeps every events column."
NOT_FOR_TRIALS = {
    "modulators": _MODULATED,
    "orthogonalize": _MODULATED,
    "amplitude_column": _MODULATED,
    "response_time": _MODULATED,
    "ridge": "The method ridge chooses its own penalty.",
}


class TrialOptions(Options):
    """Which responses are estimated, and how. `fit_trials` takes these as keywords.

    >>> import glmfmri as gf
    >>> gf.TrialOptions(per="run").chosen_method
    'lsa'
    """

    method: Method | None = None
    """ridge shrinks trials towards their run's common response; lsa fits all in one model; lss
    fits each against the rest. By default ridge per trial, and lsa per run."""

    per: Literal["trial", "run"] = "trial"
    """One estimate for each trial, or one for each condition in each run."""

    trials: Names = ()
    """The conditions (names or patterns) whose events are trials; by default all. The others,
    such as cues, stay in the model as conditions."""

    denoise: Literal["auto", "none"] = "none"
    """auto removes noise that voxels share; the data choose how many components, possibly none.
    It can move a response into other voxels, so analyses of where information lies warn of it."""

    lags: Several[FiniteFloat] = ()
    """Seconds from each onset, such as 0 2 4 6. Each trial then has a pattern at each: the series
    itself, cleaned of confounds and drift, with no response assumed."""

    @field_validator("lags")
    @classmethod
    def _rising(cls, lags: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(lags)))

    @model_validator(mode="after")
    def _lags_fit_no_response(self) -> Self:
        if self.lags:
            names = [name for name in ("method", "denoise", "hrf") if name in dict(self)]
            self.refuse_idle(*names, remedy="Lags fit no response to the trials. Omit lags")
        return self

    @field_validator("denoise", mode="before")
    @classmethod
    def _switched_off(cls, denoise: Any) -> Any:
        return "none" if denoise in (None, False, "default") else denoise

    @property
    def chosen_method(self) -> Estimator:
        """The option `method`, or its default for `per`, or else "lags"."""
        if self.lags:
            return "lags"
        return self.method or ("ridge" if self.per == "trial" else "lsa")

    @property
    def by_condition(self) -> bool:
        """Whether the model has a column for each condition, and not one for each trial."""
        return self.per == "run" and self.chosen_method in ("lsa", "lags")

    @property
    def denoises(self) -> bool:
        """Whether shared noise is sought and removed."""
        return self.denoise == "auto"

    def with_default_response(self, model: Model) -> Model:
        """`model`, with the learnt response if the method is ridge and no `hrf` was given."""
        if self.lags and "hrf" in model.model_fields_set:
            raise OptionError("Lags fit no response to the trials. Leave out hrf, or lags.")
        if self.chosen_method != "ridge" or "hrf" in model.model_fields_set:
            return model
        return model.model_copy(update={"hrf": LEARNT})


class TrialTable(TrialOptions):
    """The table [trials]. The study's model serves the trials too, but for what is set here."""

    smooth: Annotated[float | None, Field(ge=0)] = None
    """Smoothing for trial estimates, in mm. None by default, whatever the contrast maps use."""

    hrf: str | None = None
    """The response of a trial, if it is not that of the model. It must be a single curve. If
    neither names one, the method ridge learns it."""

    def model_from(self, model: Model) -> Model:
        options = {k: v for k, v in model.given().items() if k not in NOT_FOR_TRIALS}
        options["smooth"] = self.smooth
        if self.lags:
            options.pop("hrf", None)
        if self.hrf:
            options["hrf"] = self.hrf
        for_trials = self.with_default_response(Model(**options))
        check_trial_model(for_trials)
        return for_trials


def check_trial_model(model: Model) -> None:
    """Refuse what trial estimates would otherwise have to ignore."""
    for name, reason in NOT_FOR_TRIALS.items():
        if changed(model, [name]):
            raise OptionError(f"The option {name} does not apply to trial estimates. {reason}")
    if model.noise == "ar1":
        raise OptionError("Trial estimates have no noise model 'ar1'. Set noise to auto or ols.")
    response = get_response(model.hrf)
    if list(response.kernels) != [""]:
        raise OptionError(
            f"The response {response.name!r} has several curves, but a trial gets one estimate. "
            "Set hrf to a single curve, such as 'auto', 'spm' or 'glover'."
        )


class TrialsRecord(RunsRecord):
    """What is saved of trial estimates, beside their outputs."""

    trials: Annotated[TrialOptions, AS_SAVED]
    response: SubjectResponse | None = None
    """The subject's response, if it was to be learnt."""
    components: tuple[int, ...] | None = None
    """How many components of shared noise were removed from each run, if any were sought."""
    has_local: bool = False
    """Whether estimates with the shared noise left in were saved too, as they no longer are."""
    is_assembled: bool = False
    """Whether the patterns were chosen, joined or opened in Python. Only the runs, the unit and
    the smoothing are then known."""
