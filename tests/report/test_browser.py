"""Whole reports in headless Chromium. `visit` also checks the console and the network."""

import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.report.template import fsaverage5

pytestmark = [pytest.mark.long, pytest.mark.pictures]


def readout(viewer):
    text = viewer.locator("output").inner_text().replace("−", "-")
    return [float(number) for number in re.findall(r"-?[\d.]+", text)], text


def pixels(canvas):
    return canvas.evaluate("(canvas) => canvas.toDataURL()")


def section(page, title):
    return page.locator(".section", has=page.get_by_role("heading", name=title, exact=True))


def figures(page):
    return {image.get_attribute("alt").partition(":")[0] for image in page.locator("img").all()}


def test_names_appear_as_text(visit, fitted, odd_names):
    page = visit(fitted / "report.html")
    for name in odd_names:
        assert section(page, f"Contrast: {name}").count() == 1
        assert name in page.locator(".methods").inner_text()
    assert page.locator("script:not([type])").count() == 1
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def test_the_viewer_reads_out_the_saved_map(visit, fitted, odd_names):
    part = section(visit(fitted / "report.html"), f"Contrast: {odd_names[0]}")
    viewer, image = part.locator(".viewer"), gf.load_contrast(fitted, odd_names[0]).image("z")
    axial, places = viewer.locator("canvas").nth(2), []

    def check():
        (*mm, z), text = readout(viewer)
        voxel = nib.affines.apply_affine(np.linalg.inv(image.affine), mm).round().astype(int)
        assert z == pytest.approx(image.get_fdata()[tuple(voxel)], abs=0.0051)
        places.append(mm)
        return text

    assert check().endswith(", survives")
    before, box = pixels(axial), axial.bounding_box()
    axial.click(position={"x": 0.35 * box["width"], "y": 0.6 * box["height"]})
    check()
    assert places[-1][0] < 0 and places[-1][1] < -18  # left is on the left, and front is up
    assert pixels(axial) != before
    axial.press("ArrowRight")
    axial.press("PageUp")
    check()
    assert np.subtract(places[-1], places[-2]).tolist() == [12, 0, 12]

    row = part.locator("tr[data-mm]").nth(1)
    row.click()
    assert check().endswith(", survives")
    assert places[-1] == [float(mm) for mm in row.get_attribute("data-mm").split()]

    before = pixels(axial)
    viewer.get_by_role("checkbox").check()
    viewer.get_by_role("slider").fill("0.5")
    assert pixels(axial) != before
    assert "±0.50, uncorrected" in viewer.inner_text()
    before = pixels(axial)
    viewer.get_by_role("checkbox").uncheck()
    viewer.get_by_role("spinbutton").fill("3.125")
    assert pixels(axial) != before and "±3.125, uncorrected" in viewer.inner_text()


def test_an_empty_result_says_so(visit, command, tiny, tmp_path):
    assert command("fit", *tiny, "-o", tmp_path / "out") == 0
    page = visit(tmp_path / "out" / "report.html")
    assert "None of the 30 voxels tested survives" in page.inner_text("main")
    assert "Not thresholded" in page.inner_text(".viewer")
    assert page.locator("canvas").count() == 1  # the data are one slice


def test_haxby_leads_with_its_timing(visit, command, real_data, tmp_path):
    runs = sorted((real_data / "haxby/openfmri/sub001/BOLD").iterdir())[:4]
    bold, events = (
        [run / name for run in runs] for name in ("bold_1slice.nii.gz", "bold_events.tsv")
    )
    flags = ["--tr", 2.5, "--contrast", "house - face", "-o", tmp_path]
    assert command("fit", *bold, "--events", *events, *flags) == 0
    page = visit(tmp_path / "report.html")
    assert "earlier than the onsets predict" in page.inner_text("#findings .warning")
    assert page.locator("h2").all_inner_texts() == [
        "Findings",
        "Results",
        "Methods",
        "Quality and checks",
    ]
    assert section(page, "Timing").locator("img").is_visible()
    assert "Slices are over the mean image" in page.inner_text("main")
    design = section(page, "Run 4").locator("img").first
    assert not design.is_visible()
    page.locator("table").get_by_role("link", name="Run 4").click()
    assert design.is_visible()


def test_trials_and_decoding_share_a_page(visit, command, inputs, tmp_path, odd_names):
    assert command("betas", *inputs, "--no-report", "-o", tmp_path) == 0
    flags = ["--table", tmp_path / "trials.tsv", "--permutations", 20, "--searchlight", 12]
    assert command("decode", tmp_path / "betas.nii.gz", *flags, "-o", tmp_path) == 0
    page = visit(tmp_path / "report.html")
    assert page.locator("h3.chapter").all_inner_texts()[:2] == ["Decoding", "Trial estimates"]
    assert figures(page) >= {"inflation", "folds", "null", "confusion", "map"}
    folds = pd.read_csv(tmp_path / "predictions.tsv", sep="\t")
    score = (folds["true"] == folds["predicted"]).groupby(folds["true"]).mean().mean()
    assert f"Balanced accuracy {score:.3f}" in page.inner_text(".lead")
    assert odd_names[0] in section(page, "Patterns").inner_text()


def test_cross_decoding_shows_the_null_of_each_side(visit, command, inputs, tmp_path):
    assert command("betas", *inputs, "--no-report", "-o", tmp_path) == 0
    flags = ["--table", tmp_path / "trials.tsv", "--permutations", 20, "--train", "run=1"]
    assert command("decode", tmp_path / "betas.nii.gz", *flags, "-o", tmp_path) == 0
    assert figures(visit(tmp_path / "report.html")) >= {"null-training", "null-test"}


def test_a_group_flags_the_subject_who_disagrees(visit, command, tmp_path, rng):
    shared = rng.normal(size=(8, 8, 6))
    for k in range(8):
        values = (k != 5) * shared + rng.normal(0, 1 if k == 5 else 0.5, shared.shape)
        (tmp_path / f"sub-{k}").mkdir()
        nib.save(nib.Nifti1Image(values.astype("f4"), np.eye(4)), tmp_path / f"sub-{k}/con.nii")
    (tmp_path / "sub-5/report.html").write_text("A subject's report")
    assert command("group", *sorted(tmp_path.glob("*/con.nii")), "-o", tmp_path / "group") == 0
    page = visit(tmp_path / "group/report.html")
    assert "rest: sub-5 (low agreement)." in page.inner_text("#findings .warning")
    link = page.locator("#checks tr.flagged").get_by_role("link")
    assert link.evaluate("(link) => link.href") == (tmp_path / "sub-5/report.html").as_uri()


def test_a_surface_is_drawn_on_its_mesh(visit, command, tiny, tmp_path, rng):
    mesh = nib.load(fsaverage5()[0])
    nib.save(mesh, tmp_path / "lh.surf.gii")
    data = (100 + rng.normal(size=(60, len(mesh.darrays[0].data)))).astype("f4")
    image = nib.GiftiImage(
        darrays=[nib.gifti.GiftiDataArray(row, encoding="B64BIN") for row in data]
    )
    nib.save(image, tmp_path / "hemi-L_bold.func.gii")
    flags = ["--noise", "ols", "--threshold", "uncorrected", "--mesh", tmp_path / "lh.surf.gii"]
    assert command("fit", tmp_path / "hemi-L_bold.func.gii", *tiny[1:], *flags, "-o", tmp_path) == 0
    text = visit(tmp_path / "report.html").inner_text("main")
    assert "Surface views" in text and "Area (mm²)" in text
