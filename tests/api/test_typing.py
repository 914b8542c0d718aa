"""The typing files are fresh, and let mypy tell a good script from a misspelt one."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from tools.stubs import PACKAGES, ROOT, Stub, stub_path

# Following the stubs into the package and its libraries takes a minute, so `make lint` does that.
STUBS_ALONE = """
[mypy]
follow_imports = skip
ignore_missing_imports = true
warn_unused_ignores = true
no_site_packages = true
[mypy-glmfmri,glmfmri.datasets]
follow_imports = normal
ignore_errors = true
"""


def declarations(text):
    """Without the imports and the layout, which are the formatter's."""
    nodes = [n for n in ast.parse(text).body if not isinstance(n, ast.Import | ast.ImportFrom)]
    return [" ".join(ast.unparse(node).split()) for node in nodes]


@pytest.mark.parametrize("package", PACKAGES)
def test_the_typing_file_is_fresh(package):
    stored = stub_path(package).read_text(encoding="utf-8")
    assert declarations(stored) == declarations(Stub(package).source()), "Run `make stubs`."


def test_mypy_rejects_just_the_slips_in_a_script(tmp_path):
    """An ignore comment that silences nothing is an error, so a slip that passes is one too."""
    (tmp_path / "mypy.ini").write_text(STUBS_ALONE)
    script = Path(__file__).with_name("user_script.py")
    settings = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", tmp_path / "cache"]
    command = [sys.executable, "-m", "mypy", *settings, script]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
