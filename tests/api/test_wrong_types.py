"""Whatever is given for any argument, the answer is a result or a `GlmfmriError`."""

import inspect

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri import datasets
from glmfmri.options import Options
from glmfmri.public.keywords import keywords_of

PUBLIC = {name: getattr(each, name) for each in (gf, datasets) for name in each.__all__}
FUNCTIONS = [name for name, each in PUBLIC.items() if inspect.isfunction(each)]
OPTIONS = [name for name, kind in PUBLIC.items() if inspect.isclass(kind)]
OPTIONS = [name for name in OPTIONS if issubclass(PUBLIC[name], Options)]

NEVER_RIGHT = [object(), len, [object()], {"a": object()}]
MAY_BE_RIGHT = [None, True, -2.5, "nothing", b"x", [[]], np.ones((2, 2)), pd.DataFrame({"a": [1]})]
ITEMS = {"item": "trial_type", "first": "run=1"}


def good_arguments(name, made):
    """A call that would work. A new public function needs a line here."""
    runs, out = made.runs, made.folder / "out"
    return {
        "beta_series": lambda: {"patterns": made.patterns, "regions": made.sphere},
        "compare_models": lambda: {
            "runs": runs[:2],
            "models": {"long": {}, "brief": {"duration": 0}},
            "noise": "ols",
        },
        "conjunction": lambda: {"contrasts": [made.contrast, made.fit.contrast("face")]},
        "decode": lambda: {"data": made.patterns, "model": "ridge", "alpha": 1},
        "decode_group": lambda: {"results": made.decodings, "draws": 19},
        "design_matrix": lambda: {"events": runs[0].events, "frame_times": np.arange(60) * 2.0},
        "encode": lambda: {"runs": runs[:2], "columns": "trial_type", "alpha": 1},
        "event_responses": lambda: dict.fromkeys(("onsets", "durations", "times"), np.ones(2)),
        "fit_glm": lambda: {"runs": runs[0], "noise": "ols"},
        "fit_group": lambda: {"contrasts_or_maps": made.maps},
        "fit_ppi": lambda: {"runs": runs[0], "regions": made.sphere, "noise": "ols"},
        "fit_trials": lambda: {"runs": runs[0], "method": "lsa"},
        "item_similarity": lambda: {"patterns": made.patterns, **ITEMS},
        "items_group": lambda: {
            "results": [gf.item_similarity(made.patterns, **ITEMS) for _ in "ab"]
        },
        "load": lambda: {"folder": made.saved},
        "load_contrast": lambda: {"path": made.saved},
        "load_decoder": lambda: {"source": made.decodings[0].save(out / "loaded", report=False)},
        "read_model_file": lambda: {"path": made.model_file},
        "region_table": lambda: {"contrasts_or_maps": made.maps, "regions": made.sphere},
        "region_tests": lambda: {"values": gf.region_table(made.maps, made.sphere)},
        "reliability": lambda: {
            "maps": np.random.default_rng(0).normal(size=(6, 30)),
            "table": {"participant_id": [*"aabbcc"], "session": [1, 2] * 3},
        },
        "sample_size": lambda: {"effect": 0.5},
        "report_figures": lambda: {"folder": made.saved},
        "rsa": lambda: {"patterns": made.patterns, "regions": made.sphere, "noise": "none"},
        "rsa_group": lambda: {"results": [gf.rsa(made.patterns, noise="none") for _ in "ab"]},
        "run_study": lambda: {
            "bids_dir": made.bids,
            "out": "study",
            "model": made.model_file,
            "report": False,
        },
        "save_decoder": lambda: {"result": made.decodings[0], "folder": out / "decoder"},
        "save_regions": lambda: {
            "values": gf.region_table(made.maps, made.sphere),
            "folder": out / "regions",
            "report": False,
        },
        "searchlight": lambda: {"data": made.patterns, "radius": 12},
        "simulate_run": lambda: {"columns": 5},
        "simulate_study": lambda: {"columns": 5},
        "threshold": lambda: {"contrast": made.contrast},
        "write_bids": lambda: {"study": made.one_run_study, "folder": "bids"},
        "write_report": lambda: {"folder": made.saved},
    }[name]()


def call(function, arguments):
    parameters = inspect.signature(function).parameters.values()
    first = [each for each in parameters if each.kind == each.POSITIONAL_ONLY]
    arguments = dict(arguments)
    positional = [arguments.pop(each.name, each.default) for each in first]
    return function(*positional, **arguments)


def faults(function, good, names, values, must_fail):
    """What happened, for each argument and value that did not get a proper answer."""
    call(function, good)  # or every call below would be refused, whatever its argument
    found = []
    for name in names:
        for value in values:
            if name == "progress" and callable(value):
                continue
            try:
                call(function, good | {name: value})
            except gf.GlmfmriError:
                continue
            except Exception as error:
                found.append(f"{name}={value!r:.12}: {error!r}")
            else:
                found += [f"{name}={value!r} was accepted"] if must_fail else []
    return found


def assert_none(found):
    assert not found, "\n".join(found)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(name, made):
    function, good = PUBLIC[name], good_arguments(name, made)
    # Dask would try to connect to a scheduler that is given as text.
    names = [name for name in inspect.signature(function).parameters if name != "scheduler"]
    found = faults(function, good, [*names, "misspelt"], NEVER_RIGHT, must_fail=True)
    own = set(names) - {keyword.name for keyword in keywords_of(function)} - {"progress"}
    assert_none(found + faults(function, good, sorted(own), MAY_BE_RIGHT, must_fail=False))


@pytest.mark.parametrize("name", OPTIONS)
def test_a_class_of_options(name):
    names = [keyword.name for keyword in keywords_of(PUBLIC[name])]
    assert_none(faults(PUBLIC[name], {}, names, NEVER_RIGHT + MAY_BE_RIGHT, must_fail=False))


def test_a_run(made):
    def fit(**parts):
        return gf.fit_glm(gf.Run(**parts), noise="ols")

    good = {"bold": made.runs[0].bold, "events": made.runs[0].events}
    names = list(inspect.signature(gf.Run).parameters)
    found = faults(fit, good, names, NEVER_RIGHT, must_fail=True)
    assert_none(found + faults(fit, good, names, MAY_BE_RIGHT, must_fail=False))


def test_the_methods_of_results(made):
    # Only searchlights give these results their maps.
    masks = [{"mask": (0, -20, 10, radius)} for radius in (30, 40)]
    spheres = [gf.searchlight(made.patterns, radius=12, permutations=19, **mask) for mask in masks]
    similar = [gf.rsa(made.patterns, noise="none", searchlight=12, **mask) for mask in masks]
    groups = gf.decode_group(spheres, draws=19), gf.rsa_group(similar, permutations=19)
    with_maps = [made.encoding, spheres[0], similar[0], *groups]
    methods = [
        (made.fit.contrast, {"spec": "face"}),
        (made.fit.check, {"spec": "face"}),
        (gf.fit_glm(made.runs[0]).permutable, {"spec": "face"}),
        (made.fit.residuals, {"run": 1}),
        (made.fit.save, {"folder": "out", "report": False}),
        (made.contrast.image, {}),
        (made.contrast.save, {"folder": "contrast", "report": False}),
        (gf.threshold(made.contrast).image, {}),
        (made.group.contrast, {}),
        (made.group.save, {"folder": "group", "report": False}),
        (made.decodings[0].predict, {"data": made.patterns}),
        (made.decodings[0].image, {}),
        (made.contrast.plot, {}),
        (made.series.contrast, {"spec": "face"}),
        (made.series.save, {"folder": "series", "report": False}),
        *((getattr(each, name), {}) for each in with_maps for name in ("image", "plot")),
    ]
    found = [
        f"{method.__qualname__}: {fault}"
        for method, good in methods
        for fault in faults(method, good, inspect.signature(method).parameters, NEVER_RIGHT, True)
    ]
    assert_none(found)


def test_the_message_names_the_argument_and_what_it_takes():
    with pytest.raises(gf.GlmfmriError, match=r"runs cannot be 'bold.nii'. Give Run \| Iterable"):
        gf.fit_glm("bold.nii")
    with pytest.raises(gf.GlmfmriError, match="Did you mean 'participants'"):
        gf.run_study("in", "out", participant="01")
