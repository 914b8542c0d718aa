"""Pages stay in step with the results, and never put them at risk."""

import html
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.bids import write_bids
from glmfmri.engine.reports import Report, of_folder, of_group, of_subject
from glmfmri.report import charts, page
from glmfmri.results.folder import OutputFolder


def broken(*arguments):
    raise RuntimeError("no ink")


def methods(folder):
    return " ".join(of_folder(folder).page()[0].methods.values())


def test_a_page_is_redrawn_from_the_saved_results_alone(command, tiny, tmp_path):
    assert command("fit", *tiny, "-o", tmp_path / "out") == 0
    moved = shutil.move(tmp_path / "out", tmp_path / "moved") and tmp_path / "moved" / "report.html"
    first = moved.read_text()
    for path in (moved, tmp_path / "bold.nii", tmp_path / "events.tsv"):
        path.unlink()
    assert command("report", moved.parent) == 0
    assert moved.read_text() == re.sub("(<title>|<h1>)out", r"\1moved", first)


def test_no_report_removes_the_page_of_an_earlier_model(command, copied, tiny):
    assert command("fit", *tiny, "--contrast", "nonsense", "-o", copied) == 1
    assert (copied / "report.html").exists()
    assert command("fit", *tiny, "--no-report", "-o", copied) == 0
    assert not list(copied.glob("*report*"))


def test_a_failure_to_draw_loses_no_map(command, copied, tiny, monkeypatch, capsys):
    monkeypatch.setattr(page, "render", broken)
    assert command("fit", *tiny, "-o", copied) == 0
    assert re.search("Notice: The results are complete, but .* no ink", capsys.readouterr().err)
    assert gf.load_contrast(copied, "a").z.shape == (30,)
    assert not (copied / "report.html").exists()


def test_a_bad_figure_or_file_spoils_only_itself(command, tiny, tmp_path, monkeypatch, capsys):
    assert command("fit", *tiny, "--no-report", "-o", tmp_path) == 0
    monkeypatch.setattr(charts, "plot_run", broken)
    (tmp_path / "contrast-a_stat-z_statmap.nii.gz").write_bytes(b"another map")
    assert command("report", tmp_path) == 1
    text = html.unescape((tmp_path / "report.html").read_text())
    for said in ("no ink", "z_statmap.nii.gz has changed since"):
        assert said in text
    assert capsys.readouterr().err.count("The report lacks part of") == 2
    assert 'alt="design' in text and 'alt="coverage' in text


@pytest.mark.parametrize("was_ours", [True, False])
def test_the_users_page_is_never_replaced(command, copied, tiny, capsys, was_ours):
    if not was_ours:
        OutputFolder(copied, "report").retire()
    (copied / "report.html").write_text("my notes")
    assert command("fit", *tiny, "-o", copied) == 0
    assert (copied / "report.html").read_text() == "my notes"
    printed = capsys.readouterr()
    assert "report.html" in printed.err and "The report is" not in printed.out


def test_a_folder_without_results_is_refused(command, tmp_path, capsys):
    assert command("report", tmp_path) == command("report", tmp_path / "missing") == 1
    assert re.search("no finished results.*\n.*is not a folder", capsys.readouterr().err)


def test_methods_state_what_was_done_and_no_more(command, tiny, tmp_path, fitted):
    usual = methods(fitted)
    for said in (
        "2 runs of 80 volumes, with a TR of 2 s",
        "SPM's",
        "cutoff 128 s",
        "trans_x",
        "fixed effects",
    ):
        assert said in usual
    flags = "--noise ols --smooth 5 --hrf glover+derivative --drift none --onset-shift=-2"
    flags += " --threshold bonferroni --sided positive --no-report"
    assert command("fit", *tiny, *flags.split(), "-o", tmp_path) == 0
    other = methods(tmp_path)
    done = "ordinary least|5 mm FWHM|Glover|temporal derivative|No drift|2 s earlier|No confound"
    for said in (*done.split("|"), "Bonferroni p ≤ 0.05, positive"):
        assert said in other and said not in usual
    assert not re.search("SPM|cosine|fixed effects|generalised|false discovery|ensor", other)


def test_methods_claim_no_response_for_a_ready_made_design(command, tiny, tmp_path):
    (tmp_path / "made.tsv").write_text("block\n" + ("0\n" * 10 + "1\n" * 10) * 3)
    flags = ["--events", tmp_path / "made.tsv", "--events-format", "design", "--tr", 2]
    assert command("fit", tiny[0], *flags, "--no-report", "-o", tmp_path) == 0
    assert "ready-made" in methods(tmp_path)
    assert not re.search("SPM|cutoff", methods(tmp_path))


def test_a_new_threshold_has_a_page_that_knows_its_source(command, tiny, tmp_path):
    fit, out = tmp_path / "fit", tmp_path / "again"
    assert command("fit", *tiny, "--no-report", "-o", fit) == 0
    assert command("threshold", fit, "--threshold", "uncorrected", "--alpha", 0.5, "-o", out) == 0
    text = (out / "report.html").read_text()
    assert "Uncorrected p ≤ 0.5" in text and "over the mean image" in text
    assert command("fit", *tiny, "--smooth", 6, "--no-report", "-o", fit) == 0
    assert command("report", out) == 0
    text = (out / "report.html").read_text()
    assert "out of date" in text and "over the mask" in text


def test_a_study_keeps_its_pages_in_step(command, tmp_path, capsys):
    bids, out = tmp_path / "bids", tmp_path / "out"
    write_bids(simulate_study(subjects=2, runs=1, volumes=60, voxel_size=12), bids)

    def run(level, *flags):
        model = ["--noise", "ols", "--contrast", "face"]
        assert command("run", bids, out, level, *model, *flags) == 0
        return {path.name: path.stat().st_mtime_ns for path in out.glob("*.html")}

    assert not run("participant", "--no-report")
    assert set(run("participant")) == {"sub-01.html", "sub-02.html"}
    first = run("group")
    assert 'href="./sub-02.html"' in (out / "group.html").read_text()
    assert "The report lacks" not in (out / "group.html").read_text()
    assert run("participant") == run("participant", "--no-report") == first

    assert command("report", out / "group") == 1
    assert "is part of a study" in capsys.readouterr().err
    changed = run("participant", "--smooth", 12, "--participant-label", "02", "--no-report")
    assert changed == {"sub-01.html": first["sub-01.html"]}
    assert "They have been set aside" in capsys.readouterr().err
    assert gf.write_report(out, ["02"]) == [out / "sub-02.html"]
    assert "12 mm FWHM" in (out / "sub-02.html").read_text()
    assert not of_group(out).sources


def test_a_subjects_tasks_may_all_remove_the_page_at_once(tmp_path):
    with OutputFolder(tmp_path, "sub-01_report").transaction() as out:
        for name in ("sub-01.html", *(f"figures/{number}.png" for number in range(40))):
            out.write_text(name, name)
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(Report.remove, [of_subject(tmp_path, "01")] * 4))
    assert not (tmp_path / "sub-01.html").exists()
