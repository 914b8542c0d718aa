"""Downloads, against a server that each test starts. Any other address fails the test unopened."""

import hashlib
import json
import os
import runpy
import shutil
import socket
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import pandas as pd
import pytest

from glmfmri.cli import main
from glmfmri.datasets import atlases, buckets, haxby, openneuro, transfer
from glmfmri.datasets.download import Remote, download
from glmfmri.datasets.openneuro import fetch_openneuro
from glmfmri.datasets.transfer import DownloadError
from glmfmri.errors import GlmfmriError, OutputError
from glmfmri.io.regions.published import folder_of, is_fetched

SCRIPTS = Path(__file__).parents[2] / "data_fetch"
RAW, CENTRAL = "openneuro.org/ds000001/", "openneuro-derivatives/fmriprep/ds000001-fmriprep/"
MNI = "space-MNI152NLin2009cAsym"
BIG = bytes(range(251)) * 2000


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files` as S3 does. `server.faults` holds what goes wrong next for a path."""

    def do_GET(self):
        address = urlsplit(self.path)
        path, query = unquote(address.path[1:]), dict(parse_qsl(address.query))
        self.server.asked.append((path, self.headers["Range"]))
        fault = self.server.faults[path].pop(0) if self.server.faults[path] else None
        body = self.listing(path, query) if query else self.server.files.get(path)
        if body is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        if self.headers["If-Match"] and self.headers["If-Match"] != self.etag(path):
            return self.send_error(412)
        body = fault if isinstance(fault, bytes) else body
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] else 0
        start *= self.server.resumes
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body) - start)
        self.end_headers()
        cut = start + min(70_000, len(body) // 2)
        self.wfile.write(body[start : cut if fault == "cut" else None])
        return None

    def etag(self, path):
        in_parts = "-2" if len(self.server.files[path]) >= len(BIG) else ""
        return f'"{hashlib.md5(self.server.files[path]).hexdigest()}{in_parts}"'

    def listing(self, bucket, query):
        prefix, entries = f"{bucket}/{query['prefix']}", {}
        for path in sorted(path for path in self.server.files if path.startswith(prefix)):
            folder, slash, _ = path.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                name = escape(query["prefix"] + folder)
                entries[folder] = f"<CommonPrefixes><Prefix>{name}/</Prefix></CommonPrefixes>"
            else:
                key, size = escape(path.partition("/")[2]), len(self.server.files[path])
                fields = f"<Key>{key}</Key><Size>{size}</Size><ETag>{self.etag(path)}</ETag>"
                entries[path] = f"<Contents>{fields}</Contents>"
        start = int(query.get("continuation-token", "0").removeprefix("+/= "))
        page = "".join(list(entries.values())[start : start + 4])
        return (
            f'<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{page}'
            f"<IsTruncated>{str(start + 4 < len(entries)).lower()}</IsTruncated>"
            f"<NextContinuationToken>+/= {start + 4}</NextContinuationToken></ListBucketResult>"
        ).encode()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    served = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.files, served.faults, served.asked, served.resumes = {}, defaultdict(list), [], True
    served.url = f"http://127.0.0.1:{served.server_port}"
    look_up = socket.getaddrinfo

    def only_ours(host, port, *arguments, **options):
        if (host, port) != served.server_address:
            pytest.fail(f"A test tried to reach {host}:{port}")
        return look_up(host, port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)
    monkeypatch.setattr(haxby, "SOURCE", f"{served.url}/no-mirror-given")
    monkeypatch.setattr(openneuro, "SERVER", f"{served.url}/no-mirror-given")
    monkeypatch.setattr(atlases, "SOURCES", defaultdict(lambda: f"{served.url}/no-mirror-given"))
    monkeypatch.setattr(transfer, "PAUSES_S", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GLMFMRI_CACHE", str(tmp_path / "cache"))
    threading.Thread(target=served.serve_forever, args=(0.01,)).start()
    yield served
    served.shutdown()
    served.server_close()


def offer(server, name="a/file", content=BIG):
    server.files[name] = content
    checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
    return Remote(name, f"{server.url}/{name}", len(content), checksum)


def files_in(folder):
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    return names - {".glmfmri/downloads.jsonl", ".glmfmri/dataset"}


def test_a_download_is_checked_reported_and_not_repeated(server, tmp_path, capfd):
    files, steps = [offer(server), offer(server, "b", b"")], []
    download(files, tmp_path, lambda _, done, total: steps.append(done / total))
    assert (tmp_path / "a/file").read_bytes() == BIG
    assert len(steps) > 2
    assert steps == sorted(steps)
    assert steps[-1] == 1
    (tmp_path / "ordinary").touch()
    assert (tmp_path / "a/file").stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    os.utime(tmp_path / "b", (0, 0))
    again = download(files, tmp_path)
    assert (again.downloaded, again.notices, len(server.asked)) == ((), (), 2)
    assert capfd.readouterr() == ("", "")


def test_cut_connections_resume_for_as_long_as_they_get_further(server, tmp_path):
    server.faults["a/file"] = ["cut"] * 6
    download([offer(server)], tmp_path)
    assert (tmp_path / "a/file").read_bytes() == BIG
    starts = [int(asked[6:-1]) for _, asked in server.asked[1:]]
    assert len(starts) == 6
    assert starts == sorted(set(starts))


@pytest.mark.parametrize("faults", [["cut", "cut"], [503, 429, 500], [BIG[::-1]], [BIG[:-1]]])
def test_passing_faults_are_retried_on_a_server_that_cannot_resume(server, tmp_path, faults):
    server.resumes, server.faults["a/file"] = False, list(faults)
    download([offer(server)], tmp_path)
    assert (tmp_path / "a/file").read_bytes() == BIG


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        (404, "status 404", 1),
        (503, "status 503", 4),
        ("cut", "Cannot download", 4),
        (BIG[::-1], "does not have the checksum", 2),
        (BIG + b"more", "larger than", 1),
    ],
    ids=["absent", "down", "cut", "wrong hash", "too long"],
)
def test_lasting_faults_leave_only_whole_files(server, tmp_path, fault, message, requests):
    server.resumes, server.faults["a/file"] = False, [fault] * 20
    with pytest.raises(DownloadError, match=message):
        download([offer(server, "first", b"1"), offer(server)], tmp_path)
    assert files_in(tmp_path) == {"first"}
    assert len(server.asked) == 1 + requests


def test_an_interrupt_leaves_no_partial_file(server, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download([offer(server)], tmp_path, interrupt)
    assert files_in(tmp_path) == set()


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{outside}/x", "a\\..\\x", "C:x", "link/x"])
def test_names_that_would_leave_the_folder_are_refused(server, tmp_path, name):
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path)
    with pytest.raises(DownloadError, match="leads out of"):
        download([offer(server), offer(server, name.format(outside=tmp_path))], folder)
    assert server.asked == []


def test_a_download_that_cannot_fit_is_refused_at_once(server, tmp_path):
    with pytest.raises(OutputError, match="GB free"):
        download([Remote("huge", f"{server.url}/huge", 10**18)], tmp_path)
    assert server.asked == []


@pytest.fixture
def study(server):
    description = {"Name": "Toy", "License": "CC0", "Authors": ["Toy\x1b[2J lab"]}
    server.files[f"{RAW}dataset_description.json"] = json.dumps(description).encode()
    names = [RAW + name for name in ("README", "task-a_bold.json", "task-b_bold.json", "x.zip")]
    names += [f"{CENTRAL}dataset_description.json", f"{RAW}stimuli/face.txt"]
    for subject in ("sub-1", "sub-10", "sub-2"):
        names += [f"{RAW}{subject}/anat/{subject}_T1w.json", f"{RAW}{subject}/func/"]
        for task in "ab":
            run = f"{subject}/func/{subject}_task-{task}"
            names += [f"{RAW}{run}_bold.nii.gz", f"{RAW}{run}_events.tsv"]
            names += [f"{CENTRAL}{run}_desc-confounds_timeseries.tsv"]
            names += [f"{CENTRAL}{run}_space-fsLR_den-91k_bold.dtseries.nii"]
            for space in (MNI, "space-T1w"):
                ends = "desc-preproc_bold.json", "desc-brain_mask.nii.gz", "boldref.nii.gz"
                names += [f"{CENTRAL}{run}_{space}_{end}" for end in ends]
                server.files[f"{CENTRAL}{run}_{space}_desc-preproc_bold.nii.gz"] = BIG
    server.files |= {name: name.encode() for name in names}
    return server


def test_openneuro_gives_what_a_glm_needs_of_the_chosen_subjects(study, tmp_path):
    study.faults["openneuro.org"] = ["cut", 503]
    fetched = fetch_openneuro("ds000001", ["sub-1"], tasks="a", mirror=study.url)
    run = "sub-1/func/sub-1_task-a"
    derived = ["dataset_description.json", f"{run}_desc-confounds_timeseries.tsv"]
    derived += [f"{run}_{MNI}_desc-{end}" for end in ("brain_mask.nii.gz", "preproc_bold.json")]
    derived += [f"{run}_{MNI}_desc-preproc_bold.nii.gz"]
    raw = {"README", "dataset_description.json", "task-a_bold.json", f"{run}_events.tsv"}
    assert fetched.folder == tmp_path / "cache/ds000001"
    assert files_in(fetched.folder) == raw | {f"derivatives/fmriprep/{name}" for name in derived}
    for name in derived:
        content = (fetched.folder / "derivatives/fmriprep" / name).read_bytes()
        assert content == study.files[CENTRAL + name]
    assert "Only the size of 1 " in fetched.notices[0]


def test_the_authors_own_derivatives_other_spaces_and_raw_images(study):
    own = f"{RAW}derivatives/fmriprep/"
    study.files = {name.replace(CENTRAL, own): content for name, content in study.files.items()}
    fetched = fetch_openneuro("ds000001", "2", space="fsLR", raw=True, mirror=study.url)
    images = {name.split("sub-2_")[1] for name in files_in(fetched.folder) if ".nii" in name}
    ends = "bold.nii.gz", "space-fsLR_den-91k_bold.dtseries.nii"
    assert images == {f"task-{task}_{end}" for task in "ab" for end in ends}


def test_a_rerun_updates_our_files_and_keeps_the_users_edits(study):
    folder = fetch_openneuro("ds000001", "1", mirror=study.url).folder
    events = "sub-1/func/sub-1_task-a_events.tsv"
    (folder / events).write_text("corrected")
    study.files[RAW + events] = study.files[f"{RAW}README"] = b"new"
    again = fetch_openneuro("ds000001", "1", mirror=study.url)
    assert [file.name for file in again.downloaded] == ["README"]
    assert [(folder / name).read_text() for name in ("README", events)] == ["new", "corrected"]
    assert events in again.notices[1]
    study.files = {name.replace("ds000001", "ds000002"): b"2" for name in study.files}
    with pytest.raises(OutputError, match="holds ds000001"):
        fetch_openneuro("ds000002", "1", folder, mirror=study.url)


def test_a_file_that_changes_after_the_listing_is_not_kept(study, tmp_path):
    files = openneuro.list_files("ds000001", "1", mirror=study.url)
    study.files[files[-1].url.removeprefix(f"{study.url}/")] = BIG[::-1]
    with pytest.raises(DownloadError, match="changed since it was listed"):
        download(files, tmp_path)


def test_wrong_content_and_keys_that_would_leave_the_cache_are_refused(study, tmp_path):
    study.faults[f"{RAW}README"] = [study.files[f"{RAW}README"][::-1]] * 2
    with pytest.raises(DownloadError, match="checksum md5:"):
        fetch_openneuro("ds000001", "1", mirror=study.url)
    study.files[f"{RAW}sub-1/../../../escaped.json"] = b"{}"
    with pytest.raises(DownloadError, match="leads out of"):
        fetch_openneuro("ds000001", "1", mirror=study.url)
    assert files_in(tmp_path) == {"cache/ds000001/.glmfmri/dataset"}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("Sign in", "not XML"),
        ("<html/>", "not an S3 listing"),
        ("<L><IsTruncated>true</IsTruncated></L>", "no next page"),
        ("<L><Contents><Key>other</Key><Size>1</Size></Contents></L>", "the entry 'other'"),
    ],
)
def test_unusable_listings_are_refused(study, reply, message):
    study.faults["openneuro.org"] = [reply.replace("L>", "ListBucketResult>").encode()]
    with pytest.raises(DownloadError, match=message):
        fetch_openneuro("ds000001", "1", mirror=study.url)


def test_a_listing_has_a_limit(study, monkeypatch):
    monkeypatch.setattr(buckets, "MOST_PAGES", 2)
    with pytest.raises(DownloadError, match="over 2 pages"):
        fetch_openneuro("ds000001", "1", mirror=study.url)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ds000001", "from '1', '10', '2'"),
        ("ds000001 --participant-label 1 3", "no preprocessed subject '3'"),
        ("ds000001 --participant-label 1 --task c", "Choose from 'a', 'b'"),
        ("ds000001 --participant-label 1 --space MNI", "'T1w', 'fsLR'"),
        ("ds000001 --coverage brain", "only for haxby"),
        ("ds000009 --participant-label 1", "no dataset ds000009"),
        ("ds../.. --participant-label 1", "not an OpenNeuro accession number"),
        ("haxby --task a", "only for OpenNeuro"),
        ("haxbi", "Give haxby"),
    ],
)
def test_wrong_choices_list_the_right_ones(study, tmp_path, capsys, arguments, message):
    assert main(["fetch", *arguments.split(), "--mirror", study.url]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "cache").exists()


def test_missing_derivatives_are_an_error(study):
    study.files = {k: v for k, v in study.files.items() if not ("sub-2_" in k and MNI in k)}
    with pytest.raises(GlmfmriError, match="series of subject '2'"):
        fetch_openneuro("ds000001", ["1", "2"], mirror=study.url)
    study.files = {k: v for k, v in study.files.items() if k.startswith(RAW)}
    with pytest.raises(GlmfmriError, match="no fMRIPrep derivatives"):
        fetch_openneuro("ds000001", "1", mirror=study.url)


def test_the_command_lists_or_downloads_and_states_the_terms(study, tmp_path, capsys):
    command = ["fetch", "ds000001", "--participant-label", "1", "2", "--mirror", study.url]
    assert main([*command, "--dry-run"]) == 0
    assert "25 files, 2.0 MB in all" in capsys.readouterr().out
    assert files_in(tmp_path) == set()
    assert main([*command, "-o", str(tmp_path / "data")]) == 0
    printed = capsys.readouterr().out
    assert len(files_in(tmp_path / "data")) == 25
    assert "CC0" in printed
    assert "\x1b" not in printed


def test_a_fetched_study_can_be_analysed(server, tmp_path):
    made = tmp_path / "made"
    size = ["--subjects", "2", "--runs", "1", "--voxel-size", "12"]
    assert main(["simulate", *size, "-o", str(made)]) == 0
    for name in files_in(made):
        key = (RAW + name).replace(f"{RAW}derivatives/fmriprep/", CENTRAL)
        server.files[key] = (made / name).read_bytes()
    folder = fetch_openneuro("ds000001", "02", mirror=server.url).folder
    assert main(["run", str(folder), str(tmp_path / "out"), "participant", "--no-report"]) == 0
    assert list((tmp_path / "out/sub-02").rglob("*stat-z_statmap.nii.gz"))


def run_script(name, *arguments):
    runpy.run_path(str(SCRIPTS / f"{name}.py"))["main"](list(map(str, arguments)))


def test_the_openneuro_script_writes_a_manifest(study, tmp_path):
    run_script("openneuro", "ds000001", tmp_path, "10", "--mirror", study.url)
    manifest = pd.read_csv(tmp_path / "sourcedata/MANIFEST.tsv", sep="\t")
    assert set(manifest["name"]) == files_in(tmp_path) - {"sourcedata/MANIFEST.tsv"}
    for row in manifest.itertuples():
        served = study.files[row.url.removeprefix(f"{study.url}/")]
        assert (row.bytes, row.sha256) == (len(served), hashlib.sha256(served).hexdigest())


def test_haxby_can_be_pinned_anew_and_its_cache_is_repaired(server, tmp_path, monkeypatch):
    names = haxby.source_files("slice") + haxby.source_files("brain")
    server.files = dict.fromkeys(names, b"0.1 0.2 0.3 0.4 0.5 0.6\n")
    with pytest.raises(DownloadError):
        haxby.fetch_haxby(mirror=server.url)
    run_script("haxby", tmp_path / "source", "--unpinned", "--mirror", server.url)
    monkeypatch.setattr(haxby, "MANIFEST", tmp_path / "source/MANIFEST.tsv")
    fetched = haxby.fetch_haxby(mirror=server.url)
    assert len(list(fetched.folder.glob("sub-01/func/*_bold.nii.gz"))) == 12
    (tmp_path / "cache/haxby-source" / names[0]).write_text("damaged")
    assert [file.name for file in haxby.fetch_haxby(mirror=server.url).downloaded] == names[:1]


def test_the_pinned_hashes_are_those_of_the_real_files(server, real_data, tmp_path, capsys):
    source = real_data / "haxby/openfmri"
    server.files = {name: (source / name).read_bytes() for name in files_in(source)}
    run_script("haxby", tmp_path / "source", "--mirror", server.url)
    assert (tmp_path / "source/MANIFEST.tsv").read_text() == haxby.MANIFEST.read_text()
    command = ["fetch", "haxby", "--coverage", "brain", "--mirror", server.url]
    assert main(command) == 0
    assert "CC-BY-SA-3.0" in capsys.readouterr().out
    shutil.rmtree(tmp_path / "cache/haxby-brain")
    server.files = {}
    assert main([*command, "-o", str(tmp_path / "offline")]) == 0
    assert (tmp_path / "offline/sourcedata/masks/vt.nii.gz").is_file()


@pytest.mark.parametrize("name", ["harvard-oxford", "allen"])
def test_an_atlas_is_checked_credited_and_found_by_its_name(server, real_data, capsys, name):
    for file in atlases.list_files(name):
        server.files[file.name] = (real_data / "atlases" / file.name).read_bytes()
    assert not is_fetched(name)
    assert main(["fetch", name, "--mirror", server.url]) == 0 and is_fetched(name)
    assert (
        "CC BY" in capsys.readouterr().out and "Credit" in (folder_of(name) / "README").read_text()
    )
