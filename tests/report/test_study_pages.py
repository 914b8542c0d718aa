"""A study's pages as a reader uses them: findings, figures, keyboard, links and print."""

import re
import warnings

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.engine.reports import of_group, of_subject
from glmfmri.group.effect_plot import effect_plot
from glmfmri.group.effects import Effect
from glmfmri.group.places.wording import outcome
from glmfmri.report.methods import merge_methods
from glmfmri.report.regions import COLOURS
from tests.study.conftest import Study

pytestmark = [pytest.mark.long, pytest.mark.pictures]

LONG = "Left_" + "SupramarginalGyrusPosteriorDivision" * 2
AGES = [21, 34, 28, 45, 39, 52]
MODEL = {
    "model": {"noise": "ols"},
    "contrasts": {"faces": "face - house"},
    "regions": {"spheres": {LONG: [0, 3, 3, 2], "far": [12, 3, 3, 4]}},
    "groups": {
        "cells": {
            "within": {"kind": ["face", "house"]},
            "formula": "site",
            "contrasts": {"both": "b:house - b:face - a:house + a:face"},
        },
        "aged": {"maps": ["faces"], "formula": "age + site", "contrasts": "age", "mask": "far"},
    },
}
A4_PIXELS = 688  # 182 mm, which is the page less its margins


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Six subjects, of whom only the first has a page. It is drawn after the group's."""
    study = Study(tmp_path_factory.mktemp("pages"))
    names = [f"0{k}" for k in range(1, 7)]
    for name in names:
        study.add(name)
    people = {"participant_id": [f"sub-{n}" for n in names], "age": AGES, "site": [*"aaabbb"]}
    pd.DataFrame(people).to_csv(study.root / "participants.tsv", sep="\t", index=False)
    t1w = study.derivatives / "sub-01/anat/sub-01_acq-x_space-MNI_desc-preproc_T1w.nii.gz"
    t1w.parent.mkdir()
    stripes = np.indices((20, 16, 12))[0] % 4 // 2 + 1.0
    nib.save(nib.Nifti1Image(stripes, nib.affines.from_matvec(np.eye(3), [-2, -2, -2])), t1w)
    with warnings.catch_warnings(action="ignore"):
        study.run(MODEL)
        study.run(MODEL, level="group")
    assert (study.out / "group/hypotheses.tsv").exists() and not [*study.out.glob("*.html")]
    assert of_group(study.out).draw() == of_subject(study.out, "01").draw() == []
    return study.out


def test_every_hypothesis_has_a_row_that_agrees_with_its_files(out):
    table = pd.read_table(out / "group/hypotheses.tsv").set_index(["kind", "analysis"])
    assert len(table) == 4 and set(table["subjects"]) == {6}
    slope, cells = table.loc["Group analysis", "aged"], table.loc["Regions", "cells"]
    assert slope["tested"] == "the slope on age in faces (face - house)"
    assert re.fullmatch(r"\d+ voxels within far \(4 mm around 12, 3, 3\)", slope["search_volume"])
    assert cells["tested"] == "the interaction of site and kind"
    tests = pd.read_table(next(out.glob("group/cells/*desc-tests_regions.tsv")))
    assert cells["surviving"] == (tests["p_fwe"] <= 0.05).sum()


def test_figures_show_the_effects_that_were_tested(out):
    """Both the points, once the sites are taken out, and the line have the slope of the test."""
    figures = gf.report_figures(out)
    (axes,) = figures["Regions: aged/faces: age/effect"].axes
    slope = pd.read_table(next(out.glob("group/aged/*desc-tests_regions.tsv")))["effect"].item()
    ages, values = axes.collections[0].get_offsets().T
    assert ages.tolist() == pytest.approx(sorted(AGES)) and axes.get_xlabel() == "age"
    assert np.polyfit(ages, values, 1)[0] == pytest.approx(slope, 1e-4)
    assert np.polyfit(*axes.lines[-1].get_data(), 1)[0] == pytest.approx(slope, 1e-4)

    axes = figures["Regions: cells/both/effect"].axes[0]
    effect = pd.read_table(next(out.glob("group/cells/*desc-tests_regions.tsv")))["effect"][0]
    means = np.array([bars.lines[0].get_ydata() for bars in axes.containers], float)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["face", "house"]
    assert np.diff(np.diff(means), axis=0).item() == pytest.approx(effect, 1e-4)


def test_a_level_has_one_colour_whichever_comes_first():
    effect = Effect(words="", across="kind")
    for series in ("ab", "ba"):
        values = {"region": "r", "participant_id": [*series], "series": [*series], "x": "face"}
        plot = effect_plot(pd.DataFrame(values).assign(effect=1.0), effect, "", "", "the peak")
        colours = {c.get_label(): c.lines[0].get_color() for c in plot.draw().axes[0].containers}
        assert (colours["a"], colours["b"]) == COLOURS[:2] and "Faint" not in plot.caption


def test_the_last_tick_of_a_scatter_plot_is_not_cut():
    values = {"region": "r", "participant_id": [*"ab"], "series": "", "x": [0.088, 0.1141]}
    values = pd.DataFrame(values).assign(effect=[0, 1], fitted=[0, 1])
    effect = Effect(words="", across="mean_fd", is_slope=True)
    figure = effect_plot(values, effect, "", "", "").draw()
    assert figure.axes[0].get_tightbbox().x1 <= figure.bbox.x1


def test_an_outcome_gives_each_regions_sign_if_it_has_one():
    rows = pd.DataFrame({"region": [*"abcd"], "effect": [1, -1, 2, 3.0], "p": [1, 2, 3, 900]})
    rows["p_fwe"] = rows["p"] = rows["p"] / 1000
    assert outcome(rows, 0.05, "region").endswith(": 'a', 'c' (positive); 'b' (negative).")
    assert outcome(rows.assign(effect=np.nan), 0.05, "region").endswith(": 'a', 'b', 'c'.")


def test_a_subject_is_drawn_on_their_own_anatomy(out):
    assert "over the subject&#39;s own anatomy" in (out / "sub-01.html").read_text("utf-8")
    images = gf.report_figures(out, "01")["Contrast: faces/map"].axes[0].images
    assert max(images[0].layers[0][0].shape) > 5  # finer than the map's grid


def test_the_methods_are_one_text_in_a_papers_order(out):
    methods = of_group(out).page()[0].methods
    assert [*methods] == ["Sample", "First-level fit", "Group analysis", "Regions", "Software"]
    sentences = re.split(r"(?<=\.) (?=[A-Z])", " ".join(methods.values()))
    assert len(set(sentences)) == len(sentences)
    assert "The contrast faces was face - house." in methods["First-level fit"]
    assert "covariates were centred on their means" in methods["Group analysis"]
    assert methods["First-level fit"].count(LONG) == 1
    assert re.search("In “aged”, [^.]*within the mask far", methods["Group analysis"])


def test_a_sentence_is_left_out_only_for_the_analysis_that_has_had_it():
    texts = {
        "Maps": {"a": "Men only. Ok.", "b": "Ok."},
        "Regions": {"a": "Holm.", "b": "Men only."},
    }
    assert merge_methods(texts)["Regions"] == "In “a”, holm. In “b”, men only."
    texts["Regions"]["a"] += " Men only."
    assert merge_methods(texts)["Regions"].endswith("Other details are as under “Maps”.")
    texts = {"A": {"": "One."}, "B": {"": "Two."}, "C": {"": "One. Two."}, "D": {"": "One."}}
    assert [*merge_methods(texts).values()][2:] == ["Details are as under “A” and “B”."]


@pytest.mark.parametrize("name", ["group.html", "sub-01.html"])
def test_tab_goes_through_a_page_and_print_cuts_nothing(visit, out, name):
    page = visit(out / name)
    stops = page.evaluate(
        """() => {
          window.reached = new Set();
          addEventListener("focusin", (event) => reached.add(event.target));
          const kinds = "a[href], button, summary, input:enabled, [tabindex]";
          window.stops = [...document.querySelectorAll(kinds)].filter((e) => e.checkVisibility());
          return stops.length;
        }"""
    )
    for _ in range(stops + 3):  # a table that scrolls is a stop too
        page.keyboard.press("Tab")
    assert stops > 30 and page.evaluate("() => stops.every((stop) => reached.has(stop))")

    cut = """() => [...document.querySelectorAll("td, th, img, p")].filter((e) =>
      e.getBoundingClientRect().right > innerWidth || e.scrollWidth > e.clientWidth + 1).length"""
    page.set_viewport_size({"width": 800, "height": 900})
    page.wait_for_function(cut.replace(".length", ".length === 0"))
    page.evaluate("() => dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_PIXELS, "height": 900})
    assert page.evaluate(cut) == 0 and LONG in page.inner_text("main")
    assert page.locator("nav").get_by_text("Methods").is_visible()


def test_links_lead_there_and_back(visit, out):
    page = visit(out / "group.html")
    links = page.locator("#findings table a").all()
    assert len(links) == 4
    for link in links:
        target = page.locator(link.get_attribute("href"))
        assert target.locator("figure").count() and target.locator("a[href='#findings']").count()
    with page.expect_download() as saving:
        page.get_by_role("link", name="PNG").first.click()
    assert saving.value.path().read_bytes().startswith(b"\x89PNG")
    page.get_by_role("link", name="sub-01").first.click()
    assert page.inner_text("h1") == "sub-01"
    page.get_by_role("link", name="The group's report").click()
    assert page.inner_text("h1") == "Group"


def test_a_column_that_every_run_lacks_is_reported_once(tmp_path):
    study = Study(tmp_path)
    for subject, run in np.ndindex(2, 2):
        study.add(f"0{subject + 1}", run + 1)
    with pytest.raises(gf.GlmfmriError) as raised, warnings.catch_warnings(action="ignore"):
        study.run({"model": {"modulators": ["nope"]}})
    message = str(raised.value)
    assert message.count("'nope'") == 1 and "run-2" in message and "sub-02" in message


@pytest.mark.parametrize("column", ["session", "visit"])
def test_values_in_regions_are_joined_by_their_sessions_and_not_in_order(column, rng):
    rows = [(f"sub-{k}", when) for k in range(6) for when in ("post", "pre")]
    values = pd.DataFrame(rows, columns=["participant_id", "session"]).assign(region="r")
    values["effect"] = rng.normal(0, 0.01, 12) + (values["session"] == "post")
    table = pd.DataFrame(rows[::-1], columns=["participant_id", column])
    with warnings.catch_warnings(record=True, action="always") as said:
        tests = gf.region_tests(values, table, column, contrasts="post - pre")
    assert tests["effect"].item() == pytest.approx(1, abs=0.05)
    assert not any("in order" in str(warning.message) for warning in said)
