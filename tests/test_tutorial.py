"""The tutorial's commands and the reference's lists, as the manual gives them."""

import json
import re
import shlex
from pathlib import Path

import pytest

import glmfmri as gf
from glmfmri.cli import COMMANDS, main
from glmfmri.datasets.haxby import haxby_to_bids

pytestmark = pytest.mark.long

DOCS = Path(__file__).parents[1] / "docs"


def test_the_tutorial_gives_what_it_promises(real_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    haxby_to_bids(real_data / "haxby/openfmri", "haxby")  # in place of the download
    text = (DOCS / "start/first-result.md").read_text(encoding="utf-8")
    heard = []
    for kind, block in re.findall(r"^```(sh|toml|python)\n(.*?)^```", text, re.S | re.M):
        if kind == "toml":
            Path("model.toml").write_text(block)
        elif kind == "python":
            exec(block, {})
        for line in block.splitlines() if kind == "sh" else ():
            assert main(shlex.split(line)[1:]) == 0
            heard.append(capsys.readouterr().err)

    assert "s earlier" in heard[0] and "s earlier" not in heard[2]
    clusters = gf.threshold(gf.load_contrast("results", "places", subject="01")).clusters
    largest = clusters[clusters["peak_z"] > 0].nlargest(2, "size")
    assert largest["x_mm"].prod() < 0  # one in each hemisphere
    decoding = json.loads(next(Path("results").rglob("*_decoding.json")).read_text())
    assert decoding["accuracy"] > 0.6 and decoding["p"] < 0.01
    assert Path("results/sub-01.html").exists()


def test_the_reference_lists_every_command_and_public_name():
    text = (DOCS / "reference/index.md").read_text(encoding="utf-8")
    assert set(re.findall(r"\| `glmfmri ([\w-]+)", text)) == set(COMMANDS)
    assert set(re.findall(r"`gf\.(\w+)", text)) == set(gf.__all__) - {"__version__"}
