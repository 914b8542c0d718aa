"""Random event tables and head motion."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd

from glmfmri.errors import OptionError, listing, suggestion

Order = Literal["random", "fixed", "blocked"]
Seconds = float | tuple[float, float]
"""A fixed time, or the bounds of a uniformly distributed one."""

MOTION_COLUMNS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
HEAD_RADIUS_MM = 50.0
# A lying head mostly nods and slides along the bore; these are millimetres and radians.
_MOTION_SCALES = np.array([0.4, 0.8, 1.3, 0.022, 0.009, 0.008])
_FINAL_REST_SECONDS = 10.0


def trial_events(
    conditions: Sequence[str],
    run_seconds: float,
    rng: np.random.Generator,
    *,
    duration: float = 1.0,
    interval: Seconds = (3.0, 7.0),
    order: Order = "random",
) -> pd.DataFrame:
    """Trials as a BIDS events table, with columns onset, duration and trial_type.

    `interval` runs from the end of one trial to the onset of the next. Every condition gets the
    same number of trials, as many as end 10 s before the run does. `order` is "random" (all trials
    shuffled), "fixed" (A B C A B C) or "blocked" (A A B B C C, the conditions in random order).
    """
    shortest, longest = np.broadcast_to(interval, 2)
    if not (0 <= shortest <= longest and duration >= 0 and duration + shortest >= 0.05):
        raise OptionError(
            f"Events of {duration} s with intervals of {interval} s cannot be laid out. Give times "
            "of 0 or more, the shorter interval first, and onsets at least 0.05 s apart."
        )
    if isinstance(conditions, str) or len(conditions) == 0:
        raise OptionError(f"The conditions are {conditions!r}. Give a list of one or more names.")
    gaps = rng.uniform(shortest, longest, int(run_seconds / (duration + shortest)) + 1)
    ends = np.cumsum(gaps + duration)
    repeats = int(np.sum(ends <= run_seconds - _FINAL_REST_SECONDS)) // len(conditions)
    if repeats == 0:
        raise OptionError(
            f"A run of {run_seconds:g} s cannot hold one event of {duration:g} s for each of "
            f"{listing(conditions)}. Lengthen the run, or shorten the events or their intervals."
        )
    labels = np.asarray(conditions)[_sequence(len(conditions), repeats, order, rng)]
    onsets = (ends[: len(labels)] - duration).round(3)
    return pd.DataFrame({"onset": onsets, "duration": float(duration), "trial_type": labels})


def _sequence(n_conditions: int, repeats: int, order: str, rng: np.random.Generator) -> np.ndarray:
    if order not in get_args(Order):
        raise OptionError(f"There is no order {order!r}. {suggestion(order, get_args(Order))}")
    if order == "blocked":
        return np.repeat(rng.permutation(n_conditions), repeats)
    cycles = np.tile(np.arange(n_conditions), repeats)
    return rng.permutation(cycles) if order == "random" else cycles


def simulate_motion(
    n_volumes: int, rng: np.random.Generator, *, jerks: Sequence[int] | None = None
) -> pd.DataFrame:
    """The six motion parameters (mm and radians) as fMRIPrep names them, shape (n_volumes, 6).

    The head wanders and trembles, for a median framewise displacement near 0.1 mm, and jumps by
    0.6–1.5 mm at each volume in `jerks`: by default at a random 1% of them.
    """
    if jerks is None:
        jerks = (1 + np.flatnonzero(rng.random(n_volumes - 1) < 0.01)).tolist()
    # Rotation about a point at the back of the head shows in the translations too.
    coupling = np.eye(6) + 0.3 * rng.standard_normal((6, 6))
    wander = np.cumsum(0.012 * rng.standard_normal((n_volumes, 6)), axis=0)
    creep = np.linspace(0, 1, n_volumes)[:, None] * 0.2 * rng.standard_normal(6)
    tremor = 0.012 * rng.standard_normal((n_volumes, 6))
    motion = (wander + creep + tremor) @ coupling * _MOTION_SCALES
    for volume in jerks:
        jump = rng.standard_normal(6) * _MOTION_SCALES
        jump *= rng.uniform(0.6, 1.5) / _displacement(jump)
        settling = 0.3 + 0.7 * 0.85 ** np.arange(n_volumes - volume)
        motion[volume:] += settling[:, None] * jump
    return pd.DataFrame(motion - motion[0], columns=list(MOTION_COLUMNS))


def expand_motion(signals: pd.DataFrame, first_row: float = 0.0) -> pd.DataFrame:
    """Each column, its backward difference and their squares: 24 columns for six parameters.

    The first volume has no difference and gets `first_row`; fMRIPrep writes NaN there.
    """
    columns = {}
    for name, values in signals.items():
        difference = np.concatenate([[first_row], np.diff(values)])
        columns[name] = values.to_numpy()
        columns[f"{name}_derivative1"] = difference
        columns[f"{name}_power2"] = values.to_numpy() ** 2
        columns[f"{name}_derivative1_power2"] = difference**2
    return pd.DataFrame(columns)


def framewise_displacement(motion: pd.DataFrame) -> np.ndarray:
    """Summed absolute change in mm, rotations as arcs on a 50 mm sphere; NaN at volume 0."""
    return _displacement(motion[list(MOTION_COLUMNS)].diff().to_numpy())


def _displacement(steps: np.ndarray) -> np.ndarray:
    return np.abs(steps) @ np.repeat([1.0, HEAD_RADIUS_MM], 3)
