"""The options of single-trial estimation, and the model options that it cannot honour."""

from typing import Any, Literal

from pydantic import field_validator

from glmfmri.design import get_response
from glmfmri.errors import OptionError
from glmfmri.glm.trials.estimates import Method
from glmfmri.options import Options
from glmfmri.runs.model import Model

_MODULATED = "Each trial gets its own amplitude, and the table keeps every events column."
NOT_FOR_TRIALS = {
    "modulators": _MODULATED,
    "orthogonalize": _MODULATED,
    "amplitude_column": _MODULATED,
    "ridge": "The method ridge chooses its own penalty.",
}


class TrialOptions(Options):
    """Which responses are estimated, and how."""

    method: Method | None = None
    """ridge shrinks trials towards their run's common response; lsa fits all in one model; lss
    fits each against the rest. By default ridge per trial, and lsa per run."""

    per: Literal["trial", "run"] = "trial"
    """One estimate for each trial, or one for each condition in each run."""

    trials: tuple[str, ...] = ()
    """The conditions (names or patterns) whose events are trials; by default all. The others,
    such as cues, stay in the model as conditions."""

    @field_validator("trials", mode="before")
    @classmethod
    def _as_names(cls, names: Any) -> tuple[str, ...]:
        return Model(conditions=names).conditions

    @property
    def chosen_method(self) -> Method:
        return self.method or ("ridge" if self.per == "trial" else "lsa")


def check_trial_model(model: Model) -> None:
    """Refuse what trial estimates would otherwise have to ignore."""
    for name, reason in NOT_FOR_TRIALS.items():
        if getattr(model, name) != Model.model_fields[name].default:
            raise OptionError(f"The option {name} does not apply to trial estimates. {reason}")
    if model.noise == "ar1":
        raise OptionError("Trial estimates have no noise model 'ar1'. Set noise to auto or ols.")
    response = get_response(model.hrf)
    if list(response.kernels) != [""]:
        raise OptionError(
            f"The response {response.name!r} has several curves, but a trial gets one estimate. "
            "Set hrf to a single curve, such as 'spm' or 'glover'."
        )
