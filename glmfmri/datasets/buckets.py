"""List the files of a public S3 bucket."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from urllib.parse import quote, urlencode
from xml.etree.ElementTree import Element, ParseError, fromstring

import requests

from glmfmri.datasets.download import Remote
from glmfmri.datasets.transfer import DownloadError, receive

MOST_PAGES = 200


@dataclass(frozen=True)
class Tree:
    """The keys under `root` in the bucket at `url`. Their local names start with `saved_under`."""

    session: requests.Session
    url: str
    root: str
    saved_under: str = ""

    def top(self) -> tuple[list[Remote], list[str]]:
        """The files and the names of the folders that lie directly under the root."""
        files, folders = list[Remote](), []
        for page in self._pages({"prefix": self.root, "delimiter": "/"}):
            files += self._files(page, self.root)
            for prefix in page.findall("{*}CommonPrefixes/{*}Prefix"):
                folders.append((prefix.text or "").removeprefix(self.root).rstrip("/"))
        return files, folders

    def under(self, folder: str) -> list[Remote]:
        """Every file in a folder, at any depth."""
        prefix = f"{self.root}{folder}/"
        pages = self._pages({"prefix": prefix})
        return [file for page in pages for file in self._files(page, prefix)]

    def _pages(self, query: dict[str, str]) -> Iterator[Element]:
        """All pages of a bucket's listing, by following its continuation tokens."""
        for _ in range(MOST_PAGES):
            address = f"{self.url}?list-type=2&{urlencode(query)}"
            receive(self.session, Remote("", address), reply := BytesIO(), lambda _: None)
            try:
                page = fromstring(reply.getvalue())
            except ParseError as error:
                raise self._unusable(f"it is not XML: {error}") from None
            if not page.tag.endswith("ListBucketResult"):
                raise self._unusable("it is not an S3 listing")
            yield page
            if page.findtext("{*}IsTruncated", "").strip().lower() != "true":
                return
            token = page.findtext("{*}NextContinuationToken")
            if not token or token == query.get("continuation-token"):
                raise self._unusable("it breaks off with no next page")
            query = query | {"continuation-token": token}
        raise self._unusable(f"it has over {MOST_PAGES} pages")

    def _files(self, page: Element, prefix: str) -> Iterator[Remote]:
        for entry in page.findall("{*}Contents"):
            key, size, etag = (entry.findtext(f"{{*}}{tag}", "") for tag in ("Key", "Size", "ETag"))
            if not key.startswith(prefix) or not re.fullmatch(r"[0-9]{1,15}", size):
                raise self._unusable(f"it has the entry {key!r} of size {size!r}")
            name, etag = self.saved_under + key.removeprefix(self.root), etag.strip('"')
            # The ETag of a file that was uploaded in parts has a hyphen, and is no MD5 of it.
            checksum = f"md5:{etag.lower()}" if re.fullmatch(r"[0-9a-fA-F]{32}", etag) else None
            if not key.endswith("/"):  # those only mark folders
                yield Remote(name, f"{self.url}/{quote(key)}", int(size), checksum, etag or None)

    def _unusable(self, reason: str) -> DownloadError:
        return DownloadError(
            f"Cannot use the listing of {self.root} at {self.url}: {reason}. Check the address, "
            "and that the network needs no sign-in."
        )
