"""What reports keep in the cache changes nothing that they show."""

import numpy as np
import pytest

from glmfmri.report import template
from glmfmri.report.fonts import use_small_font
from glmfmri.report.style import new_figure, to_png


@pytest.mark.parametrize("cache", ["sound", "damaged", "unwritable"])
def test_kept_arrays_are_those_that_were_made(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("GLMFMRI_CACHE", str(tmp_path))
    arrays, calls = [np.full(k, k) for k in range(12)], []

    def make():
        calls.append(1)
        return arrays

    if cache == "unwritable":
        (tmp_path / "made").touch()
    template._kept("test", make)
    if cache == "damaged":
        (path,) = tmp_path.glob("made/*")
        path.write_bytes(path.read_bytes()[:200])
    for found, made in zip(template._kept("test", make), arrays, strict=True):
        np.testing.assert_array_equal(found, made)
    assert len(calls) == (1 if cache == "sound" else 2)


def test_the_small_font_draws_the_same_picture():
    figure = new_figure(4, 1)
    plain = figure.text(0, 0.7, "AVATAR, to office: −3.5 × R² ≤ α")
    others = figure.text(0, 0.4, "лицо"), figure.text(0, 0.1, "bold", weight="bold")
    before = to_png(figure)
    use_small_font(figure)
    assert plain.get_fontproperties().get_file()
    assert not any(text.get_fontproperties().get_file() for text in others)
    assert to_png(figure) == before
