"""The manual's notebook runs, shows something in each cell, and finds what was planted."""

import ast
import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure

pytestmark = pytest.mark.long

NOTEBOOK = Path(__file__).parents[1] / "docs" / "start/notebook.ipynb"
CELLS = [
    cell
    for cell in json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]
    if cell["cell_type"] == "code"
]


def run_cell(source, namespace):
    """The value of a last expression, which is what Jupyter would show."""
    tree = ast.parse(source)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, str(NOTEBOOK), "exec"), namespace)
    return last and eval(compile(ast.Expression(last.value), str(NOTEBOOK), "eval"), namespace)


def test_it_stores_no_outputs():
    assert not any(cell["outputs"] or cell["execution_count"] for cell in CELLS)


def test_it_goes_from_simulated_data_to_a_group_table_and_a_decoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in CELLS:
        shown = run_cell("".join(cell["source"]), names)
        assert shown is None or isinstance(shown, Figure) or "<table" in shown._repr_html_()
    peaks = names["faces"].clusters["peak_z"]
    assert peaks.max() > 3.5 and peaks.min() < -3.5  # a region for faces, and one for houses
    assert names["decoded"].accuracy > 0.8 and names["decoded"].p <= 0.02
    assert (names["folder"] / "report.html").is_file()
