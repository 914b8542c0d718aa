from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat


def cell(*values):
    array = np.empty((1, len(values)), object)
    for index, value in enumerate(values):
        array[0, index] = value
    return array


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write():
    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        return name

    return write


@pytest.fixture
def conditions_file():
    """Saves lists as cell arrays. `pmod` has a list of (name, param, poly) for each condition."""

    def save(name="conditions.mat", pmod=None, **variables):
        variables = {key: cell(*values) for key, values in variables.items()}
        if pmod:
            struct = np.empty((1, len(pmod)), [(key, object) for key in ("name", "param", "poly")])
            for index, own in enumerate(pmod):
                struct[0, index] = tuple(cell(*(one[k] for one in own)) for k in range(3))
            variables["pmod"] = struct
        savemat(name, variables)
        return name

    return save
