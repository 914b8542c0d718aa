import json

import numpy as np
import pytest

from glmfmri.errors import InputError
from glmfmri.io.series import open_series
from glmfmri.io.timing import resolve_timing


@pytest.fixture
def run(tmp_path, nifti):
    def write(tr=None, unit="sec", name="task.v2_bold", **sidecar):
        nifti(np.ones((2, 2, 2, 4)), tr=tr, unit=unit).to_filename(tmp_path / f"{name}.nii.gz")
        if sidecar:
            (tmp_path / f"{name}.json").write_text(json.dumps(sidecar))
        return open_series(tmp_path / f"{name}.nii.gz")

    return write


def test_volumes_are_sampled_at_the_sidecars_start_time(run):
    timing = resolve_timing(run(RepetitionTime=2, StartTime=1))
    assert timing.frame_times.tolist() == [1, 3, 5, 7]
    assert (timing.tr, timing.start_time, timing.source, timing.notices) == (2, 1, "sidecar", ())


def test_a_given_tr_keeps_the_sidecars_start_time(run):
    assert resolve_timing(run(StartTime=1), tr=2).frame_times.tolist() == [1, 3, 5, 7]


def test_timing_is_per_run(run):
    runs = run(2, name="first"), run(name="second", RepetitionTime=1)
    assert [resolve_timing(series).frame_times[-1] for series in runs] == [6, 3]


def test_a_contradiction_names_both_values(run):
    with pytest.raises(InputError, match=r"2\.5 s.*bold\.json gives 2 s"):
        resolve_timing(run(2.5, RepetitionTime=2))


def test_given_values_win_with_notices(run):
    timing = resolve_timing(run(2.5, RepetitionTime=2, StartTime=1), tr=3, start_time=0)
    assert (timing.frame_times.tolist(), timing.source) == ([0, 3, 6, 9], "given")
    about_tr, about_start = timing.notices
    assert all(text in about_tr for text in ("3 s", "2.5 s", "gives 2 s"))
    assert "gives 1 s" in about_start


@pytest.mark.parametrize(("step", "unit"), [(2.4, "sec"), (2400, "msec"), (2.4e6, "usec")])
def test_header_units(run, step, unit):
    timing = resolve_timing(run(step, unit))
    assert (timing.tr, timing.source) == (2.4, "header")
    assert resolve_timing(run(step, unit), tr=2.4).notices == ()


@pytest.mark.parametrize(
    ("step", "unit", "reason"),
    [
        (1, "sec", "placeholder"),
        (2, "unknown", "2 with no time unit"),
        (2000, "sec", "2000 s, which cannot"),
        (2, "msec", "2 ms, which cannot"),
        (0, "sec", "0 s"),
        (np.nan, "sec", "nan s"),
    ],
)
def test_headers_that_give_no_tr(run, step, unit, reason):
    with pytest.raises(InputError, match=f"unknown.*{reason}.*--tr"):
        resolve_timing(run(step, unit))
    assert resolve_timing(run(step, unit), tr=3).notices == ()
    assert resolve_timing(run(step, unit, RepetitionTime=3)).tr == 3


def test_an_array_needs_a_tr():
    series = open_series(np.ones((3, 2)))
    with pytest.raises(InputError, match="tr="):
        resolve_timing(series)
    assert resolve_timing(series, np.float32(0.5), -1).frame_times.tolist() == [-1, -0.5, 0]


@pytest.mark.parametrize("tr", [0, -2, np.nan, np.inf, "2", True, 720])
def test_impossible_tr(run, tr):
    with pytest.raises(InputError, match="seconds"):
        resolve_timing(run(), tr=tr)


def test_volume_timing(run):
    series = run(2, VolumeTiming=[0, 3, 6, 14], StartTime=0.5)
    timing = resolve_timing(series)
    assert (timing.frame_times.tolist(), timing.tr) == ([0.5, 3.5, 6.5, 14.5], 3)
    assert "VolumeTiming" in resolve_timing(series, tr=2).notices[0]


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ({"RepetitionTime": 2000}, "milliseconds.*mean 2"),
        ({"RepetitionTime": "2,5"}, "'2,5'"),
        ({"RepetitionTime": 10**400}, "plain number"),
        ({"RepetitionTime": 2, "StartTime": 980}, "milliseconds"),
        ({"RepetitionTime": 2, "start_time": 1}, "Spell it 'StartTime'"),
        ({"VolumeTiming": [0, 2, 4]}, "3 times.*4 volumes"),
        ({"VolumeTiming": [0, 2, 2, 4]}, "does not increase after 2"),
        ({"VolumeTiming": [0, 2000, 4000, 6000]}, "milliseconds"),
        ({"VolumeTiming": [0, 2, 4, 9], "RepetitionTime": 2}, "contradicts"),
        ({"VolumeTiming": 2}, "list"),
    ],
)
def test_bad_sidecars(run, sidecar, message):
    with pytest.raises(InputError, match=message):
        resolve_timing(run(**sidecar))


def test_sidecars_as_editors_save_them(run, tmp_path):
    series, path = run(name="run"), tmp_path / "run.json"
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text('{"RepetitionTime": 2}\r\n', encoding=encoding)
        assert resolve_timing(series).tr == 2
    for text in ('{"RepetitionTime": 2,}', "[2]", ""):
        path.write_text(text)
        with pytest.raises(InputError, match=r"run\.json"):
            resolve_timing(series)


def test_slice_timing_correction_with_no_start_time(run):
    (notice,) = resolve_timing(run(2, SliceTimingCorrected=True)).notices
    assert "--start-time" in notice
