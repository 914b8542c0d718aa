"""HTTP requests that outlast a poor connection."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import requests

from glmfmri.errors import GlmfmriError

PAUSES_S = (1.0, 2.0, 4.0)
_TIMEOUT_S = 30
_CHUNK_BYTES = 2**16
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
_LARGEST_UNLISTED = 2**24  # bytes; replies of no stated size are listings or small files


class DownloadError(GlmfmriError):
    """A server cannot be reached, or does not give what it should."""


@dataclass(frozen=True)
class Remote:
    """A file to be saved as `name`, with what a listing or a manifest promises of it.

    `checksum` is written as "sha256:…" or "md5:…".
    """

    name: str
    url: str
    size: int | None = None
    checksum: str | None = None
    etag: str | None = None


def receive(
    session: requests.Session, remote: Remote, file: BinaryIO, report: Callable[[int], object]
) -> None:
    """Write a reply to `file`, trying again after a pause while it fails in a way that may pass.

    A new attempt goes on from where the last was cut. One that gets further than any before is not
    counted, so a large file can finish. `report` gets the bytes so far.
    """
    failures, furthest = 0, 0
    while True:
        try:
            return _attempt(session, remote, file, report)
        except requests.RequestException as error:
            if file.tell() > furthest:
                failures, furthest = 0, file.tell()
            may_pass = not isinstance(error, ValueError)  # as a malformed address is
            reason = f"{error}. Check the address and the network, then run the command again."
            if isinstance(error, requests.HTTPError) and error.response is not None:
                may_pass = (status := error.response.status_code) in _WORTH_RETRYING
                reason = f"the server answered with status {status}. Check the address, or wait."
                if status == requests.codes.precondition_failed:
                    reason = "it has changed since it was listed. Run the command again."
            if failures == len(PAUSES_S) or not may_pass:
                raise DownloadError(f"Cannot download {remote.url}: {reason}") from None
        time.sleep(PAUSES_S[failures])
        failures += 1


def _attempt(
    session: requests.Session, remote: Remote, file: BinaryIO, report: Callable[[int], object]
) -> None:
    headers = {"Accept-Encoding": "identity"}
    if remote.etag:
        headers["If-Match"] = f'"{remote.etag}"'
    if file.tell():
        headers["Range"] = f"bytes={file.tell()}-"
    most = _LARGEST_UNLISTED if remote.size is None else remote.size
    with session.get(remote.url, headers=headers, timeout=_TIMEOUT_S, stream=True) as response:
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            file.truncate(file.seek(0))
        for chunk in response.iter_content(_CHUNK_BYTES):
            if file.tell() + len(chunk) > most:
                raise DownloadError(
                    f"{remote.url} is larger than the {most:,} bytes expected, so it was not kept. "
                    "The server's copy has changed, or something else answered in its place."
                )
            file.write(chunk)
            report(file.tell())
    if remote.size is not None and file.tell() < remote.size:
        raise requests.ConnectionError(f"it ended after {file.tell():,} of {remote.size:,} bytes")
