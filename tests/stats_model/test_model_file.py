import pytest

import glmfmri as gf
from glmfmri.study import read_model_file

REFUSED = {
    "model-ds2799_desc-compcop_smdl.json": "tests nothing",
    "model-ds2799_desc-scrubbing_smdl.json": "tests nothing",
    "model-ds2799_desc-simple_smdl.json": "tests nothing",
    "ds-005_type-interceptonlyrunlevel_model.json": "not in X",
    "ds-005_type-mfx_model.json": "BIDSModelVersion is required",
    "ds-005_type-test_intercept.json": "FEMA",
    "ds-005_type-test_model.json": "FEMA",
    "ds-005_type-testnodummy_model.json": "FEMA",
}


def test_public_model_files_are_read_or_refused_for_their_own_faults(real_data):
    paths = list((real_data / "stats-models").rglob("*.json"))
    assert len(paths) == 26
    for path in paths:
        if path.name in REFUSED:
            with pytest.raises(gf.GlmfmriError, match=REFUSED[path.name]):
                read_model_file(path)
        else:
            assert read_model_file(path).graph.root.level == "Run"


@pytest.mark.parametrize(
    ("model", "named"),
    [
        ({"Options": {"LowPassFilterCutoffHz": 0.1}}, "LowPassFilterCutoffHz"),
        ({"Options": {"HighPassFilterCutoffHz": 128}}, "HighPassFilterCutoffHz is 128"),
        ({"Options": {"HighPassCutoffHz": 0.01}}, "Did you mean 'HighPassFilterCutoffHz'"),
        ({"Options": {"Aggregate": "mean"}}, "Aggregate"),
        ({"Options": {"Mask": {"label": ["V1", "V2"]}}}, "Mask"),
        ({"HRF": {"Variables": ["a"], "Model": "DoubleGamma"}}, "doublegamma"),
        ({"HRF": {"Variables": ["a"], "Model": "spm", "Parameters": {"Peak": 3}}}, "Peak"),
        ({"Formula": "np.log(a)"}, "np.log"),
        ({"Software": {"glmfmri": {"smoth": 4}}}, "Did you mean 'smooth'"),
        ({"steps": [{"Name": "Resample", "Input": "a"}]}, "'Resample' is not supported"),
        ({"steps": [{"Name": "Demean", "Input": "a", "Binarize": True}]}, "take 'Binarize'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(save, node, model, named):
    with pytest.raises(gf.GlmfmriError, match=named):
        read_model_file(save(node("Run", "run", ["run", "subject"], ["a"], **model)))


@pytest.mark.parametrize(
    ("edges", "named"),
    [
        ([("run", "al", {})], "Did you mean 'all'"),
        ([("run", "all", {}), ("all", "run", {})], "circle"),
    ],
)
def test_faulty_edges(save, node, run_node, edges, named):
    edges = [dict(zip(["Source", "Destination", "Filter"], edge, strict=True)) for edge in edges]
    with pytest.raises(gf.GlmfmriError, match=named):
        read_model_file(save(run_node(), node("Dataset", "all", ["contrast"]), Edges=edges))


@pytest.mark.parametrize(
    ("text", "named"),
    [('{"Name": 1,}', "not valid JSON"), ("[" * 10**5, "not valid"), ('{"a":1,"a":2}', "twice")],
)
def test_faulty_json(tmp_path, text, named):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(gf.GlmfmriError, match=named):
        read_model_file(tmp_path / "m.json")


def test_other_spellings_mean_the_same(save, node):
    clean = save(node("Run", "run", ["run", "subject"], ["a", 1]), Input={"run": [1]})
    typed = node("run", "run", ["Run", " SUBJECT "], [" a", 1.0], "GLM")
    typed["groupby"] = typed.pop("GroupBy")
    found = read_model_file(save(typed, input={"Run": 1.0}))
    assert found.settings_of("fit") == read_model_file(clean).settings_of("fit")


def test_flags_may_not_contradict_the_graph(save, run_node):
    settings = read_model_file(save(run_node()))
    assert settings.updated({"model": {"smooth": 4}}).model.smooth == 4
    for tables in (
        {"model": {"hrf": "fsl"}},
        {"confounds": {"motion": 6}},
        {"contrasts": {"a": "b"}},
    ):
        with pytest.raises(gf.GlmfmriError, match="cannot go with a BIDS Stats Model"):
            settings.updated(tables)
