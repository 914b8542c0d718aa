import json

import pytest


def make_node(level, name, group_by, x=(1,), kind="glm", contrasts=(), steps=(), **model):
    """Contrasts are (name, weights by variable), with a list of rows for F."""
    node = {"Level": level, "Name": name, "GroupBy": list(group_by)}
    node["Model"] = {"Type": kind, "X": list(x), **model}
    node["Transformations"] = {"Transformer": "pybids-transforms-v1", "Instructions": list(steps)}
    if not contrasts:
        node["DummyContrasts"] = {"Test": "t"}
    node["Contrasts"] = [
        {
            "Name": title,
            "ConditionList": list(rows[0]),
            "Weights": [list(row.values()) for row in rows],
            "Test": "F" if isinstance(given, list) else "t",
        }
        for title, given in contrasts
        for rows in [given if isinstance(given, list) else [given]]
    ]
    return node


@pytest.fixture(scope="session")
def node():
    return make_node


@pytest.fixture(scope="session")
def run_node():
    def make(face="trial_type.face", **model):
        house = "trial_type.house"
        contrasts = [
            ("faces", {face: 1, house: -1}),
            ("house", {house: "2/2"}),
            ("any", [{face: 1, house: 0}, {face: 0, house: 1}]),
        ]
        steps = [{"Name": "Factor", "Input": "trial_type"}]
        model = {
            "HRF": {"Variables": [face, house], "Model": "spm"},
            "Options": {"HighPassFilterCutoffHz": 1 / 128},
        } | model
        x = [face, house, "trans_?", "rot_?", 1]
        return make_node("Run", "run", ["run", "subject"], x, "glm", contrasts, steps, **model)

    return make


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    def save(*nodes, **top):
        path = tmp_path_factory.mktemp("model") / "model_smdl.json"
        path.write_text(
            json.dumps({"Name": "m", "BIDSModelVersion": "1.0.0", "Nodes": nodes} | top)
        )
        return path

    return save
