"""t and F as normal deviates, from a table: exact tails would take most of a permutation's time."""

from functools import cache

import numpy as np
from scipy import special

from glmfmri.glm.distributions import f_to_p_and_z, t_to_p_and_z

_STEP, _NODES, _ROWS = 1 / 32, 448, 64
# The z of F falls without end as F nears 0, which millions of permutations could not bear out.
_LEAST_Z_OF_F = -5.0


def deviates(partial: np.ndarray, dof: np.ndarray | float, rows: int, signed: bool) -> np.ndarray:
    """The z of partial correlations ρ, where ρ² = qF / (qF + ν) for q `rows` and ν `dof`.

    z is nearly linear in u = √(−ν log(1 − ρ²)) and smooth in ν^(−¼), so it is interpolated in
    those, to within 0.002 from 0 to 10. `signed` is for t, whose z has the sign of ρ. The z of F is
    never below −5.
    """
    dof = np.maximum(dof, 1, dtype=np.float32)
    unexplained = np.maximum(1 - np.square(partial, dtype=float), 1e-15)
    across = np.sqrt(np.log(unexplained).astype(np.float32) * (dof / -(_STEP**2)))
    if not signed:
        return _of_f(across, dof, rows)
    return np.copysign(_interpolated(across, dof, rows, signed), partial, dtype=np.float32)


def _of_f(across: np.ndarray, dof: np.ndarray, rows: int) -> np.ndarray:
    """Short of the table's second node z is far from linear, but its lower tail goes as u^q."""
    z = _interpolated(np.maximum(across, 1), dof, rows, signed=False)
    if (is_low := across < 1).any():
        z[is_low] = special.ndtri(special.ndtr(z[is_low]) * across[is_low] ** rows)
    return np.maximum(z, _LEAST_Z_OF_F, out=z)


def _interpolated(across: np.ndarray, dof: np.ndarray, rows: int, signed: bool) -> np.ndarray:
    """z from the table, for u in steps of its nodes. It overwrites that array, `across`."""
    down = (_ROWS - 1) / np.sqrt(np.sqrt(dof))
    node, row = np.minimum(np.floor(across), _NODES - 2), np.minimum(np.floor(down), _ROWS - 2)
    cell = (row * _NODES + node).astype(np.intp)
    across -= node
    down -= row
    level, slope, fall, twist = (part.take(cell) for part in _table(rows, signed))
    return level + across * slope + down * (fall + across * twist)


@cache
def _table(rows: int, signed: bool) -> list[np.ndarray]:
    """The four coefficients of bilinear interpolation in each cell."""
    u, root = np.meshgrid(np.arange(_NODES + 1) * _STEP, np.arange(_ROWS + 1) / (_ROWS - 1))
    dof = np.maximum(root, 0.01).ravel() ** -4
    f = np.expm1(u.ravel() ** 2 / dof) * dof / rows
    _, z = t_to_p_and_z(np.sqrt(f), dof) if signed else f_to_p_and_z(f, rows, dof)
    z = z.reshape(u.shape)
    parts = z, np.diff(z, axis=1), np.diff(z, axis=0), np.diff(np.diff(z, axis=0), axis=1)
    return [part[:_ROWS, :_NODES].astype(np.float32).ravel() for part in parts]
