"""How the values of a map become colours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from glmfmri.errors import OptionError
from glmfmri.report.style import FONT

_STEPS = 128
# Both ramps darken steadily, and start dark enough to show on white and on grey.
POSITIVE = colormaps["YlOrRd"](np.linspace(0.3, 1, _STEPS))
NEGATIVE = colormaps["YlGnBu"](np.linspace(0.45, 0.95, _STEPS))
_COUNTS = colormaps["viridis"](np.linspace(0, 1, _STEPS))
_BOTH_SIGNS = LinearSegmentedColormap.from_list(
    "both signs", np.vstack([NEGATIVE[::-16], [(0.95, 0.95, 0.95, 1)], POSITIVE[::16]])
)
_LEAST_TOP_Z = 6.0
_FAINT = 0.4


@dataclass(frozen=True, eq=False)
class Overlay:
    """A map to draw: a value for each column of a space, NaN where there is none."""

    values: np.ndarray
    label: str = "z"
    survives: np.ndarray | None = None
    """The columns that pass a threshold. None for a map that has none."""
    cutoff: float | None = None
    is_count: bool = False
    is_faint: bool = False
    """Whether what does not survive is drawn too, faintly."""
    cmap: Colormap | None = None
    limits: tuple[float | None, float | None] = (None, None)
    """The values at the ends of the colour bar, where they are not left to the data."""

    @property
    def is_thresholded(self) -> bool:
        """Whether only what survives is drawn. If nothing does, the whole map is shown faintly."""
        return self.survives is not None and bool(self.survives.any())

    @property
    def shown(self) -> np.ndarray:
        if self.survives is None or not self.is_thresholded:
            return self.values
        return np.where(self.survives, self.values, np.nan)

    def colours(self) -> np.ndarray:
        """RGBA for each column, and a last, transparent row for whatever is no column."""
        rgba = self.bar.colours(np.append(self.values if self.is_faint else self.shown, np.nan))
        # The report's own scale fades by itself.
        if isinstance(self.bar, EvenScale) and self.survives is not None:
            rgba[:-1, 3] *= np.where(self.survives, 1, _FAINT)
        return rgba

    @cached_property
    def bar(self) -> "AnyScale":
        """The report's own `scale`, unless another look was asked for."""
        if not self.is_faint and self.cmap is None and self.limits == (None, None):
            return self.scale
        drawn = self.values if self.is_faint else self.shown
        finite = np.append(drawn[np.isfinite(drawn)], 0)
        if self.is_faint and self.is_thresholded:  # noisy edges must not set the range
            finite = np.clip(finite, *np.nanmax(np.abs(self.shown)) * np.array([-1, 1]))
        least, most = float(finite.min()), float(finite.max())
        if least < 0 < most:
            most = max(most, -least) if self.limits[1] is None else self.limits[1]
            least = -most
        most = most if least or most else 1
        start = least if self.limits[0] is None else self.limits[0]
        end = most if self.limits[1] is None else self.limits[1]
        if not -np.inf < start < end < np.inf:
            raise OptionError(f"Colours cannot run from {start:g} to {end:g}. Put vmin below vmax.")
        is_whole = self.survives is not None and not self.is_thresholded
        label = f"{self.label}, none survives" if is_whole else self.label
        return EvenScale(label, start, end, self.cmap or _ramp(start, end))

    @property
    def scale(self) -> "Scale":
        """The range of sizes that the colours span, and which signs they need."""
        finite = self.shown[np.isfinite(self.shown)]
        finite = finite if finite.size else np.zeros(1)
        low, top = float(np.abs(finite).min()), float(np.abs(finite).max()) or 1.0
        signs = bool(finite.max() > 0 or finite.min() == 0), bool(finite.min() < 0)
        if self.is_thresholded:
            low = min(low, self.cutoff or low)
            return Scale(self.label, low, max(top, 1.3 * low), *signs)
        # Stretched over the whole ramp, a z map of noise would look like a result.
        top = max(top, _LEAST_TOP_Z) if self.label == "z" else top
        label = self.label if self.is_count else f"{self.label}, not thresholded"
        gain = 1.6 if self.survives is None else 0.9
        return Scale(label, 0.0, top, *signs, gain, self.is_count)


@dataclass(frozen=True)
class Scale:
    """Magnitudes from `low` to `top` span a ramp. With no `low`, small values fade out."""

    label: str
    low: float
    top: float
    has_positive: bool
    has_negative: bool
    gain: float = 1.0
    """Without `low`, opacity is (gain × magnitude / top)²."""
    is_count: bool = False

    def colours(self, values: np.ndarray) -> np.ndarray:
        """RGBA from 0 to 1, transparent for NaN."""
        known, rgba = np.isfinite(values), np.zeros((*values.shape, 4))
        share = np.clip((np.abs(values[known]) - self.low) / (self.top - self.low), 0, 1)
        steps = np.rint(share * (_STEPS - 1)).astype(int)
        if self.is_count:
            rgba[known] = _COUNTS[steps] * (1, 1, 1, 0.65)  # so that the anatomy shows through
            return rgba
        rgba[known] = np.where(values[known, None] < 0, NEGATIVE[steps], POSITIVE[steps])
        if not self.low:
            rgba[known, 3] = np.minimum(self.gain * share, 1) ** 2
        return rgba

    def draw_bar(self, axes: Axes) -> None:
        """A horizontal colour bar. Values that fall short of the threshold are grey."""
        start, end = -self.top * self.has_negative, self.top * self.has_positive
        values = np.linspace(start, end, 400)
        values[np.abs(values) < self.low] = np.nan
        axes.set_facecolor("#e5e7eb")
        axes.imshow(self.colours(values[None]), aspect="auto", extent=(start, end, 0, 1))
        ticks = np.asarray(MaxNLocator(6, integer=self.is_count).tick_values(start, end))
        if self.low:
            edges = [-self.low, self.low] if self.low > 0.05 * (end - start) else [0.0]
            if self.low > 0.15 * (end - start):
                edges.append(0.0)
            ticks = np.array([*edges, -self.top, self.top])
        _mark_bar(axes, ticks[(ticks >= start) & (ticks <= end)], self.label)


@dataclass(frozen=True)
class EvenScale:
    """One colour map from `start` to `end`. Values beyond them get the colours of the ends."""

    label: str
    start: float
    end: float
    cmap: Colormap

    def colours(self, values: np.ndarray) -> np.ndarray:
        """RGBA from 0 to 1, transparent for NaN."""
        share = np.nan_to_num((values - self.start) / (self.end - self.start))
        rgba = self.cmap(share.clip(0, 1))
        rgba[..., 3] *= np.isfinite(values)
        return rgba

    def draw_bar(self, axes: Axes) -> None:
        values = np.linspace(self.start, self.end, 400)
        axes.imshow(self.colours(values[None]), aspect="auto", extent=(self.start, self.end, 0, 1))
        ticks = np.asarray(MaxNLocator(6).tick_values(self.start, self.end)).round(12)
        _mark_bar(axes, ticks[(ticks >= self.start) & (ticks <= self.end)], self.label)


AnyScale = Scale | EvenScale


def _ramp(start: float, end: float) -> Colormap:
    """Cool below 0 and warm above it, whichever part of that the range covers."""
    values = np.linspace(start, end, 2 * _STEPS + 1) / max(-start, end)
    return LinearSegmentedColormap.from_list("ramp", _BOTH_SIGNS((values + 1) / 2))


def _mark_bar(axes: Axes, ticks: np.ndarray, label: str) -> None:
    ticks = np.sort(ticks) + 0.0
    axes.set_xticks(ticks, [_short(tick) for tick in ticks])
    axes.set_yticks([])
    axes.tick_params(labelsize=FONT - 1, length=2.5)
    axes.set_ylabel(label, fontsize=FONT, rotation=0, ha="right", va="center", labelpad=8)
    axes.spines[:].set_linewidth(0.5)


def _short(number: float) -> str:
    return f"{number:.{3 if abs(number) < 100 else 6}g}".replace("-", "−")
