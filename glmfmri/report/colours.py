"""How the values of a map become colours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap
from matplotlib.ticker import MaxNLocator

from glmfmri.errors import OptionError
from glmfmri.report.style import FONT

_STEPS = 128
# Both ramps darken steadily, and start dark enough to show on white and on grey.
POSITIVE = colormaps["YlOrRd"](np.linspace(0.3, 1, _STEPS))
NEGATIVE = colormaps["YlGnBu"](np.linspace(0.45, 0.95, _STEPS))
# The anatomy shows through these.
_COUNTS = ListedColormap(colormaps["viridis"](np.linspace(0, 1, _STEPS), alpha=0.65))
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

    @cached_property
    def shown(self) -> np.ndarray:
        if self.survives is None or not self.is_thresholded:
            return self.values
        return np.where(self.survives, self.values, np.nan)

    def colours(self) -> np.ndarray:
        """RGBA for each column, and a last, transparent row for whatever is no column."""
        rgba = self.bar.colours(np.append(self.values if self.is_faint else self.shown, np.nan))
        # The report's own scale fades by itself.
        if self.bar is not self.scale and self.survives is not None:
            rgba[:-1, 3] *= np.where(self.survives, 1, _FAINT)
        return rgba

    @cached_property
    def bar(self) -> "Scale":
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
        return Scale(label, start, end, self.cmap or _ramp(start, end))

    @cached_property
    def scale(self) -> "Scale":
        """The report's own colours, which span the sizes that are shown, for either sign."""
        finite = self.shown[np.isfinite(self.shown)]
        finite = finite if finite.size else np.zeros(1)
        low, top = float(np.abs(finite).min()), float(np.abs(finite).max()) or 1.0
        label, gain = self.label, 1.0
        if self.is_thresholded:
            low = min(low, self.cutoff or low)
            top = max(top, 1.3 * low)
        else:
            # Stretched over the whole ramp, a z map of noise would look like a result.
            low, top = 0.0, max(top, _LEAST_TOP_Z) if label == "z" else top
            label += "" if self.is_count else ", not thresholded"
            gain = 1.6 if self.survives is None else 0.9
        start = -top if finite.min() < 0 else 0.0
        end = top if finite.max() > 0 or not start else 0.0
        fading = None if self.is_thresholded else gain
        cmap = _COUNTS if self.is_count else _by_size(start, end, low, fading)
        return Scale(label, start, end, cmap, low, gain)


@dataclass(frozen=True)
class Scale:
    """One colour map from `start` to `end`. Values beyond them get the colours of the ends."""

    label: str
    start: float
    end: float
    cmap: Colormap
    low: float = 0.0
    """The least size that passes the threshold."""
    gain: float = 1.0
    """As for `_by_size`. The page's viewer fades its map by it too."""

    def colours(self, values: np.ndarray) -> np.ndarray:
        """RGBA from 0 to 1, transparent for NaN."""
        share = np.nan_to_num((values - self.start) / (self.end - self.start))
        rgba = self.cmap(share.clip(0, 1))
        rgba[..., 3] *= np.isfinite(values)
        return rgba

    def draw_bar(self, axes: Axes) -> None:
        """A horizontal colour bar. Values that fall short of the threshold are grey."""
        start, end, low = self.start, self.end, self.low
        values = np.linspace(start, end, 400)
        values[np.abs(values) < low] = np.nan
        axes.set_facecolor("#e5e7eb")
        axes.imshow(self.colours(values[None]), aspect="auto", extent=(start, end, 0, 1))
        locator = MaxNLocator(6, integer=self.cmap is _COUNTS)
        ticks = list(np.round(locator.tick_values(start, end), 12))
        if low:
            top, share = max(-start, end), low / (end - start)
            ticks = [-top, -low, low, top] if share > 0.05 else [-top, 0.0, top]
            ticks += [0.0] if share > 0.15 else []
        marks = sorted(tick + 0.0 for tick in ticks if start <= tick <= end)
        axes.set_xticks(marks, [*map(_short, marks)])
        axes.set_yticks([])
        axes.tick_params(labelsize=FONT - 1, length=2.5)
        axes.set_ylabel(self.label, fontsize=FONT, rotation=0, ha="right", va="center", labelpad=8)
        axes.spines[:].set_linewidth(0.5)


def _by_size(start: float, end: float, low: float, gain: float | None) -> Colormap:
    """A ramp for each sign, over the sizes from `low` to the largest between `start` and `end`.

    With a `gain`, small values fade out: the opacity is (gain × size / largest)².
    """
    values = np.linspace(start, end, 16 * _STEPS)
    share = np.clip((np.abs(values) - low) / (max(-start, end) - low), 0, 1)
    steps = np.rint(share * (_STEPS - 1)).astype(int)
    is_negative = (values < 0) | (end == 0)
    rgba = np.where(is_negative[:, None], NEGATIVE[steps], POSITIVE[steps])
    rgba[:, 3] = 1 if gain is None else np.minimum(gain * share, 1) ** 2
    return ListedColormap(rgba)


def _ramp(start: float, end: float) -> Colormap:
    """Cool below 0 and warm above it, whichever part of that the range covers."""
    values = np.linspace(start, end, 2 * _STEPS + 1) / max(-start, end)
    return LinearSegmentedColormap.from_list("ramp", _BOTH_SIGNS((values + 1) / 2))


def _short(number: float) -> str:
    return f"{number:.{3 if abs(number) < 100 else 6}g}".replace("-", "−")
