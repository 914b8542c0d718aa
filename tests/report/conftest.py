import shutil

import nibabel as nib
import numpy as np
import pytest

from glmfmri.cli import main
from glmfmri.datasets import simulate_study
from glmfmri.report.pdf import to_pdf
from glmfmri.report.png import to_png

SCRIPT = "<script>alert(1)</script>"
FORMULA = r"$\nonsense{$"

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="session")
def odd_names():
    """Conditions that HTML, JavaScript or matplotlib could take for code."""
    return SCRIPT, FORMULA


@pytest.fixture(scope="session")
def command():
    return lambda *arguments: main([str(argument) for argument in arguments])


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """The arguments of two runs in template space. SCRIPT is planted at 42, −54, −18 mm."""
    folder = tmp_path_factory.mktemp("inputs")
    study = simulate_study(subjects=1, runs=2, volumes=80, voxel_size=12, effect=4)
    nib.save(study.anatomy.mask_image(), folder / "mask.nii")
    for k, run in enumerate(study.runs(1)):
        nib.save(run.image(), folder / f"{k}.nii")
        events = run.events.replace({"face": SCRIPT, "house": FORMULA})
        events.to_csv(folder / f"events{k}.tsv", sep="\t", index=False)
        run.motion.to_csv(folder / f"motion{k}.tsv", sep="\t", index=False)
    return [
        *sorted(folder.glob("?.nii")),
        *("--events", *sorted(folder.glob("events*"))),
        *("--confounds", *sorted(folder.glob("motion*"))),
        *("--mask", folder / "mask.nii", "--tr", 2),
    ]


@pytest.fixture(scope="session")
def fitted(tmp_path_factory, command, inputs):
    out = tmp_path_factory.mktemp("fitted")
    with pytest.MonkeyPatch.context() as patch:  # whichever file asks first, it needs its pictures
        patch.setattr("glmfmri.report.page.to_png", to_png)
        patch.setattr("glmfmri.report.pdf.to_pdf", to_pdf)
        assert command("fit", *inputs, "-o", out) == 0
    return out


@pytest.fixture
def copied(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "out")


@pytest.fixture
def tiny(tmp_path, rng):
    """The arguments of one small run of noise, in no template's space."""
    data = (100 + rng.normal(size=(6, 5, 1, 60))).astype("f4")
    nib.save(nib.Nifti1Image(data, np.diag([3, 3, 3, 1])), tmp_path / "bold.nii")
    (tmp_path / "events.tsv").write_text("onset\tduration\ttrial_type\n10\t12\ta\n64\t12\ta\n")
    return [tmp_path / "bold.nii", "--events", tmp_path / "events.tsv", "--tr", 2]


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a report. The test fails on any console message, error, dialog or other request."""
    context, trouble = browser.new_context(viewport={"width": 1300, "height": 900}), []

    def open_page(path):
        page = context.new_page()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.message))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        pages = [other.as_uri() for other in path.parent.glob("*.html")]
        page.on("request", lambda sent: sent.url in pages or trouble.append(sent.url))
        page.goto(path.as_uri())
        page.wait_for_selector(".viewer:not(.ready)", state="detached")
        assert page.evaluate("() => [...document.images].every((image) => image.naturalWidth)")
        assert "could not be drawn" not in page.content()
        assert "The report lacks" not in page.content()
        return page

    yield open_page
    context.close()
    assert not trouble
