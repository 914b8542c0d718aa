"""What a paper takes from a study: methods, references, tables, figures and maps to share."""

import ast
import html
import json
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.analyses.fit.analysis import STEP
from glmfmri.report.page import Chapter, Page, Section, render
from glmfmri.report.references import REFERENCES
from glmfmri.results.saved import read_manifest
from glmfmri.table import Table

pytestmark = [pytest.mark.pictures, pytest.mark.printed]

NAME = "=1+1"


@pytest.fixture(scope="module")
def group(tmp_path_factory, command):
    """Five subjects of two runs each, of whom the last has no group."""
    folder, rng = tmp_path_factory.mktemp("paper"), np.random.default_rng(0)
    events = pd.DataFrame({"onset": [10, 50, 90], "duration": 12, "trial_type": "a"})
    events.to_csv(folder / "events.tsv", sep="\t", index=False)
    response = gf.design_matrix(events, 2.0 * np.arange(70)).frame["a"].to_numpy()
    for k in range(5):
        for run in "12":
            data = 100 + rng.normal(size=(5, 4, 3, 70))
            data[0] += 2 * response
            data[4] -= 5 * response
            nib.save(nib.Nifti1Image(data.astype("f4"), np.eye(4)), folder / f"{run}.nii")
        runs = [folder / "1.nii", folder / "2.nii", "--events", *[folder / "events.tsv"] * 2]
        assert command("fit", *runs, "--tr", 2, "--no-report", "-o", folder / f"sub-{k}") == 0
    table = {"participant_id": [f"sub-{k}" for k in range(5)], "arm": [*"ppcc", "n/a"]}
    pd.DataFrame(table).to_csv(folder / "table.tsv", sep="\t", index=False)
    maps = sorted(folder.glob("sub-*/contrast-a_stat-effect_statmap.nii.gz"))
    flags = ["--table", folder / "table.tsv", "--formula", "arm", "--contrast", "mean"]
    flags += ["--threshold", "uncorrected", "--alpha", 0.05]
    assert command("group", *maps, *flags, "-o", folder / "group") == 0
    return folder / "group"


def methods_of(page):
    text = re.search(r'class="methods">(.*?)</div>', page.read_text("utf-8"), re.S)[1]
    return html.unescape(re.sub("<.*?>", "", text))


def test_the_groups_methods_count_its_subjects_and_give_their_model(group):
    text = methods_of(group / "report.html")
    assert "First level. The data were 8 runs of 70 volumes" in text
    assert "c (n = 2) and p (n = 2)" in text and "each test was 4 for mean" in text
    assert "no value of 'arm', of" in text and "sub-4" in text
    assert "Degrees of freedom were 2 for mean" in text
    assert f"NumPy {np.__version__}" in text


def test_every_citation_has_its_reference():
    cited = set()
    for path in (Path(gf.__file__).parent).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                cited |= set(re.findall(r"[(;] ?([A-Z][^(),;]+, (?:19|20)\d\d)", node.value))
    assert len(cited) > 10 and cited <= set(REFERENCES)
    assert [key for key, work in REFERENCES.items() if "doi.org/10." not in work] == [
        "Holm's (1979)"  # which has no DOI
    ]


def test_an_edited_figure_outlives_its_page(group):
    figure = group / "figures" / "ContrastMean_map.pdf"
    assert figure.read_bytes().startswith(b"%PDF") and b"/FontFile2" in figure.read_bytes()
    figure.write_bytes(b"with my arrows")
    with pytest.warns(gf.GlmfmriWarning, match="have been edited"):
        gf.write_report(group)
    assert figure.read_bytes() == b"with my arrows"


def test_tables_and_methods_are_copied(visit, group):
    page = visit(group / "report.html")
    page.set_viewport_size({"width": 800, "height": 900})
    fits = "() => [...document.querySelectorAll('.scroll')].every((e) => e.scrollWidth <= 770)"
    assert page.evaluate(fits)
    page.evaluate(
        """() => addEventListener("copy", ({ clipboardData: data }) => {
          window.copied = [data.getData("text/plain"), data.getData("text/html")];
        })"""
    )
    block = page.locator(".table", has=page.locator("tr[data-mm]"))
    block.locator("td").first.evaluate(f"(cell) => cell.textContent = '{NAME}<b>'")
    block.get_by_role("button").click()
    text, markup = page.evaluate("() => copied")
    header, *rows = (line.split("\t") for line in text.partition("\n\n")[0].split("\n"))
    peaks = pd.read_csv(next(group.glob("*_peaks.tsv")), sep="\t")
    assert [float(row[header.index("Peak z")]) for row in rows] == peaks["z"].round(2).tolist()
    assert rows[0][0] == f"'{NAME}<b>" and "&lt;b&gt;" in markup
    for said in ("Uncorrected p ≤ 0.05", "Positive values mean", "Effects are in %", "space"):
        assert said in markup and said in text
    page.get_by_role("button", name="Copy methods").click()
    text = page.evaluate("() => copied")[0]
    assert text.startswith("First level.") and REFERENCES["Friston et al., 1998"] in text


def test_tables_sort_by_unrounded_values_with_gaps_last(visit, tmp_path):
    columns = {"subject": ["sub-10", "sub-2", "sub-1", "sub-3"], "z": [0.104, None, 0.101, 0.103]}
    columns["interval"] = [(-0.5001, 1), (10, 20), (-0.5002, 2), (9, 11)]
    table = Table(pd.DataFrame(columns), is_sortable=True)
    page = Page("", [Chapter("", "", [Section("", lambda: [table])], "")])
    (tmp_path / "page.html").write_text(render(page).html, "utf-8")
    shown = visit(tmp_path / "page.html")

    def order(heading):
        shown.get_by_text(heading, exact=True).press("Enter")
        return [int(name[4:]) for name in shown.locator("td:first-child").all_inner_texts()]

    assert order("z") == [1, 3, 10, 2]
    assert order("z") == [10, 3, 1, 2]
    assert order("95% interval") == [1, 10, 3, 2]
    assert order("Subject") == [1, 2, 3, 10]


def test_maps_are_gathered_as_they_are_unless_outdated(group, command, tmp_path, capsys):
    assert command("neurovault", group, "-o", tmp_path) == 0
    table = pd.read_csv(tmp_path / "maps.tsv", sep="\t")
    assert table["map_type"].tolist() == ["Z map", "T map", "univariate-beta map", "variance"]
    assert set(table["number_of_subjects"]) == {4}
    for name in table["Filename"]:
        assert (tmp_path / name).read_bytes() == (group / name).read_bytes()
    assert command("neurovault", group.parent / "sub-0", "-o", tmp_path) == 1
    assert "holds no group maps" in capsys.readouterr().err
    (group.parent / "sub-0/contrast-a_stat-effect_statmap.nii.gz").write_bytes(b"another map")
    assert command("neurovault", group, "-o", tmp_path) == 1
    assert "out of date" in capsys.readouterr().err


def test_a_subjects_peak_is_the_stronger_of_either_sign(group):
    fit = group.parent / "sub-1"
    found = json.loads((fit / "glmfmri-fit.json").read_bytes())["provenance"]["contrasts"]["a"]
    z = gf.load_contrast(fit, "a").z
    assert z.max() > 3 and found["peak_z"] == pytest.approx(z.min(), abs=1e-3)
    assert found["peak_mm"][0] == 4


def test_only_a_fit_that_shared_its_noise_says_so(group):
    saved = read_manifest(group.parent / "sub-1" / "glmfmri-fit.json")
    assert "pooled over a subject's runs" in STEP.methods([saved])
    del saved.provenance["is_noise_shared"]  # as in a folder of the first release
    assert "pooled" not in STEP.methods([saved])
