"""The type of a response model. The options name it, so this module imports no numerics."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from glmfmri.design.kernels import Kernel

LEARNT = "auto"
"""The name of the response that is learnt from the data. Until then, it is SPM's curve."""


class Response:
    """A named set of curves. Each makes one column per condition, named condition + its suffix.

    The curve with the empty suffix, if there is one, comes first and is the canonical response.
    """

    def __init__(self, name: str, kernels: Mapping[str, "Kernel"]) -> None:
        self.name, self.kernels = name, dict(kernels)

    @property
    def has_canonical(self) -> bool:
        return "" in self.kernels

    @property
    def is_learnt(self) -> bool:
        """Whether a fit is to replace this curve by one that it learns from the data."""
        return self.name == LEARNT

    @property
    def support(self) -> tuple[float, float]:
        """The lags, in seconds, outside which every curve is zero."""
        starts, stops = zip(*(kernel.support for kernel in self.kernels.values()), strict=True)
        return min(starts), max(stops)

    def curves(self, lags: "np.ndarray") -> "np.ndarray":
        """The responses to an impulse, (lags, curves), at lags in seconds."""
        import numpy as np

        lags = np.asarray(lags, float)
        return np.column_stack([kernel.value(lags) for kernel in self.kernels.values()])

    def __repr__(self) -> str:
        return f"Response({self.name!r})"
