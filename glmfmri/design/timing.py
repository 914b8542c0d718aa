"""When the volumes were acquired, and which of them are fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import DesignError

MAX_VOLUMES = 50_000


@dataclass(frozen=True, eq=False)
class FrameTimes:
    """Increasing frame times, in seconds."""

    times: np.ndarray

    @classmethod
    def checked(cls, frame_times: ArrayLike) -> "FrameTimes":
        """The times in seconds as a read-only array. They must be finite and increasing."""
        need = "Frame times must be a list of seconds, one per volume, such as tr * arange(volumes)"
        try:
            times = np.array(frame_times, float)
        except (TypeError, ValueError) as error:
            raise DesignError(f"{need}: {error}") from None
        if times.ndim != 1 or not 2 <= len(times) <= MAX_VOLUMES:
            raise DesignError(
                f"{need}, for 2 to {MAX_VOLUMES:,} volumes; their shape is {times.shape}."
            )
        if not np.isfinite(times).all():
            raise DesignError(f"{need}; that of volume {np.isfinite(times).argmin()} is missing.")
        if (stalled := np.diff(times) <= 0).any():
            k = stalled.argmax() + 1
            raise DesignError(
                f"Frame times must increase, but volume {k} is at {times[k]:g} s and the one "
                f"before it at {times[k - 1]:g} s. Build one design per run."
            )
        times.flags.writeable = False
        return cls(times)

    @cached_property
    def tr(self) -> float:
        """The typical time between volumes."""
        return float(np.median(np.diff(self.times)))

    @property
    def span(self) -> float:
        """The run's length: N·TR if the volumes are evenly spaced."""
        return float(self.times[-1] - self.times[0]) + self.tr


def kept_volumes(censor: ArrayLike | None, volumes: int) -> np.ndarray:
    """True for each volume to fit. `censor` is indices from 0, or a mask with True to drop."""
    kept = np.ones(volumes, bool)
    if censor is None:
        return kept
    given = np.atleast_1d(sorted(censor) if isinstance(censor, set) else censor)
    if given.ndim != 1 or given.dtype.kind not in "biuf":
        raise DesignError("censor must be a list of volume numbers, or one boolean per volume.")
    if given.dtype == bool:
        if len(given) != volumes:
            raise DesignError(f"censor has {len(given)} booleans for {volumes} volumes.")
        return ~given
    if len(given) > 2 and np.isin(given, (0, 1)).all():
        raise DesignError(
            "censor holds only 0s and 1s, and packages disagree on which of them drops a volume. "
            "Give booleans, with True to drop, or the numbers of the volumes to drop."
        )
    if (unknown := ~np.isin(given, np.arange(volumes))).any():
        raise DesignError(
            f"Cannot censor volume {given[unknown][0]:g}: volumes count from 0 to {volumes - 1}."
        )
    kept[given.astype(int)] = False
    return kept
