import gc
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# With so many libraries loaded, each search for cycles is slow, so let them be rarer.
gc.set_threshold(100_000, 20, 20)


@pytest.fixture(scope="session")
def real_data():
    """The folder of outside data, which is not part of the project."""
    folder = os.environ.get("GLMFMRI_TEST_DATA")
    if not folder:
        pytest.skip("GLMFMRI_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def _empty_cache(tmp_path_factory):
    """An atlas that the user has fetched would add names to every table in MNI space."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLMFMRI_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _pages_without_pixels(request):
    """Pages build every figure, but paint them only for the test files that are marked so."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("pictures"):
            patch.setattr("glmfmri.report.page.to_png", lambda figure: b"")
            patch.setattr("glmfmri.study.pages.PageJob.seconds", 0)  # workers would paint them
        if not request.node.get_closest_marker("printed"):
            patch.setattr("glmfmri.report.page.to_pdf", lambda figure: b"")
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped: {report.longrepr[-1]}"
    return report
