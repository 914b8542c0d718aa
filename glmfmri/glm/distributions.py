"""p and z for t and F, accurate however far into the tails."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from glmfmri.parallel import blocks, map_threads

# Below this a probability is about to underflow, and its logarithm is worked out directly.
_FAR_TAIL = 1e-280
TAIL_BEGINS = 0.95


def t_to_p_and_z(t: np.ndarray, dof: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The upper-tail p of each t (voxels,), and the normal deviate with the same p."""
    dofs = np.broadcast_to(np.asarray(dof, dtype=np.float64), t.shape)

    def convert(block: slice) -> np.ndarray:
        values, nu = t[block], dofs[block]
        is_usual = (nu >= 100) & (nu <= 1e12) & (np.abs(values) < 5)
        (tail, z), rest = np.empty((2, len(values))), ~is_usual
        z[is_usual] = _nearly_normal(values[is_usual], nu[is_usual])
        tail[is_usual] = special.ndtr(-z[is_usual])
        tail[rest] = special.stdtr(nu[rest], -np.abs(values[rest]))
        z[rest] = -special.ndtri(tail[rest])
        if (far := tail < _FAR_TAIL).any():
            z[far] = -special.ndtri_exp(_log_f_tail(values[far] ** 2, 1, nu[far]) - np.log(2))
        return np.array([np.where(values < 0, 1 - tail, tail), np.copysign(z, values)])

    p, z = np.hstack(map_threads(convert, blocks(len(t), 32768)))
    return p, z


def _nearly_normal(t: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """|z| by Hill's (1970) series, which is five times as quick as the incomplete beta function.

    From 100 degrees of freedom, and for |t| < 5, its p is right to ten digits.
    """
    a = dof - 0.5
    b, y = 48 * a**2, a * np.log1p(t**2 / dof)
    second = np.polyval([0.4, 3.3, 24, 85.5], y) / (0.8 * y**2 + 100 + b)
    return np.sqrt(y) * (1 + (y + 3 - second) / b)


def f_to_p_and_z(f: np.ndarray, rows: ArrayLike, dof: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The same for F with `rows` and `dof` degrees of freedom."""
    dofs = np.broadcast_to(np.asarray(dof, dtype=np.float64), f.shape)
    numerators = np.broadcast_to(np.asarray(rows, dtype=np.float64), f.shape)

    def convert(block: slice) -> np.ndarray:
        values, q, nu = f[block], numerators[block], dofs[block]
        p = special.fdtrc(q, nu, values)
        z = -special.ndtri(p)
        far, near = p < _FAR_TAIL, p > 0.999
        z[far] = -special.ndtri_exp(_log_f_tail(values[far], q[far], nu[far]))
        z[near] = special.ndtri(
            np.maximum(special.fdtr(q[near], nu[near], values[near]), _FAR_TAIL)
        )
        return np.array([p, z])

    p, z = np.hstack(map_threads(convert, blocks(len(f), 32768)))
    return p, z


def with_allowance(
    f: np.ndarray, rows: int, dof: np.ndarray, allowance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The F, or t², and the degrees of freedom that give p under a `Contrast.allowance`.

    F is divided by the factor. Beyond its 5% point it has the fewer degrees of freedom, and is
    scaled so that this point stays in place: they would be too strict there.
    """
    f, dof = f / allowance[0], dof.astype(float)
    tail = (allowance[1] < dof) & (f > special.chdtri(rows, 1 - TAIL_BEGINS) / rows)
    tail[tail] = special.fdtr(rows, dof[tail], f[tail]) > TAIL_BEGINS
    before, after = special.fdtri(rows, [dof[tail], allowance[1, tail]], TAIL_BEGINS)
    f[tail], dof[tail] = f[tail] * after / before, allowance[1, tail]
    return f, dof


def _log_f_tail(f: np.ndarray, rows: np.ndarray | int, dof: np.ndarray) -> np.ndarray:
    """log P(F > f) = log I_x(a, b), for a = dof/2, b = rows/2 and x = dof / (dof + rows·f).

    The incomplete beta function's continued fraction converges in a few terms this far out.
    """
    a, b = dof / 2, rows / 2
    odds = rows * np.minimum(f, 1e300) / dof
    x = 1 / (1 + odds)
    fraction = np.ones_like(x)
    for m in range(30, 0, -1):
        fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
        fraction = (
            1 - (a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)) / fraction
        )
    log_front = -a * np.log1p(odds) - b * np.log1p(1 / odds) - np.log(a) - special.betaln(a, b)
    return log_front - np.log(fraction)
