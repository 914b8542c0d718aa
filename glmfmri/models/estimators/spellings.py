"""What to give in place of the parameters that only scikit-learn's estimators have."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from glmfmri.errors import OptionError

_HAS_C = {"l1_ratio", "class_weight"}  # the parameters that mark logistic and softmax regression
_REMEDIES = {
    "penalty": "Give l1_ratio=0 for 'l2', l1_ratio=1 for 'l1', and alpha=0 for none.",
    "multi_class": "Use LogisticRegression for two classes, and SoftmaxRegression for more.",
    **dict.fromkeys(
        ("copy_X", "dual", "n_jobs", "precompute", "selection", "verbose"),
        "It would not change the fit, so leave it out.",
    ),
}


def refuse_other_spellings(model: str, given: Mapping[str, Any], known: Collection[str]) -> None:
    """Raise for a parameter of scikit-learn's that `model` lacks, with the conversion."""
    for name, value in given.items():
        remedy = _alpha_for(value) if name == "C" and set(known) >= _HAS_C else _REMEDIES.get(name)
        if remedy and name not in known and (name != "penalty" or "l1_ratio" in known):
            raise OptionError(f"{model} has no parameter {name}. {remedy}")


def _alpha_for(c: Any) -> str:
    same = f"alpha={1 / float(c):g}" if isinstance(c, Real) and float(c) > 0 else "alpha"
    return f"Its penalty is alpha = 1 / C, so give {same} for the same fit."
