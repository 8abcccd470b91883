"""Google Cloud Storage, by its JSON API."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from pbstream.storage.filesystem import Entry, split
from pbstream.storage.objects import ObjectStore
from pbstream.storage.remote import Page
from pbstream.storage.stores.replies import Reply, range_header

MOST_COMPOSED = 32
TIMEOUT_SECONDS = 120
LISTED_FIELDS = "nextPageToken,prefixes,items(name,size,crc32c,generation)"


def gcsfs_client(driver: Any) -> Callable[..., Reply]:
    from fsspec.asyn import sync

    async def send(method: str, route: str, params: Any, headers: Any, data: Any) -> Reply:
        session = await driver._set_session()
        request = {"params": driver._get_params(params), "headers": headers, "data": data}
        url = driver._location + route
        async with session.request(method, url, auto_decompress=False, **request) as answer:
            return Reply(answer.status, answer.headers, await answer.read())

    return lambda method, route, params, headers, data: sync(
        driver.loop, send, method, route, params, driver._get_headers(headers), data
    )


def google_client(client: Any) -> Callable[..., Reply]:
    def call(method: str, route: str, params: Any, headers: Any, data: Any) -> Reply:
        connection = client._connection
        own = {"User-Agent": connection.user_agent, **getattr(client, "_extra_headers", {})}
        url = connection.get_api_base_url_for_mtls() + route
        request = {"params": params, "headers": own | headers, "data": data, "stream": True}
        with client._http.request(method, url, timeout=TIMEOUT_SECONDS, **request) as answer:
            return Reply(answer.status_code, answer.headers, answer.raw.read(decode_content=False))

    return call


class Gcs(ObjectStore):
    """Its client takes a method, a route, parameters, headers and a body.

    A version is the content's checksum and then the generation.
    """

    def _route(self, path: str) -> str:
        bucket, key = self.locate_key(path)
        return f"/b/{quote(bucket, safe='')}/o/{quote(key, safe='')}"

    def _objects(self, path: str) -> str:
        return f"/b/{quote(self.locate_key(path)[0], safe='')}/o"

    def _call(self, method: str, route: str, body: object = None, **params: str | None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
        given = {name: value for name, value in params.items() if value}
        reply = self.client(method, f"/storage/v1{route}", given, headers, data).checked()
        return json.loads(reply.body or "null")

    def _entry(self, near: str, item: dict[str, Any]) -> Entry:
        version = f"{item.get('crc32c', '')} {item['generation']}"
        return self.listed(near, item["name"], int(item.get("size", 0)), version)

    def _stat(self, path: str) -> Entry:
        return self._entry(path, self._call("GET", self._route(path)))

    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page:
        page = self._call(
            "GET",
            self._objects(folder),
            prefix=self.locate_key(folder)[1] + prefix,
            delimiter=None if flat else "/",
            pageToken=token,
            fields=LISTED_FIELDS,
        )
        entries = [self._entry(folder, item) for item in page.get("items") or ()]
        entries += [self.listed(folder, key) for key in page.get("prefixes") or ()]
        return entries, page.get("nextPageToken")

    def _get(self, entry: Entry, start: int, stop: int | None) -> bytes:
        params = {"alt": "media"}
        if entry.version:
            params["generation"] = entry.version.rpartition(" ")[2]
        # Unless gzip is accepted, an object that is marked as gzip comes inflated and whole.
        headers = {"Accept-Encoding": "gzip", **range_header(start, stop)}
        route = f"/download/storage/v1{self._route(entry.path)}"
        reply: Reply = self.client("GET", route, params, headers, None)
        return reply.part(start, stop)

    def _put(self, path: str, data: bytes) -> None:
        params = {"uploadType": "media", "name": self.locate_key(path)[1]}
        headers = {"Accept-Encoding": "identity", "Content-Type": "application/octet-stream"}
        route = f"/upload/storage/v1{self._objects(path)}"
        self.client("POST", route, params, headers, data).checked()

    def begin_parts(self, path: str) -> str:
        """Parts are hidden objects, which are composed: a resumable upload takes one at a time."""
        return f"{split(path)[0]}.{split(path)[1]}-{os.urandom(8).hex()}-"

    def put_part(self, path: str, upload: str, number: int, data: bytes) -> str:
        self._put(f"{upload}{number}", data)
        return f"{upload}{number}"

    def join_parts(self, path: str, upload: str, tags: list[str]) -> None:
        def compose_group(group: list[str]) -> str:
            self._compose(f"{group[0]}+", group)
            return f"{group[0]}+"

        while len(tags) > MOST_COMPOSED:
            groups = [tags[at : at + MOST_COMPOSED] for at in range(0, len(tags), MOST_COMPOSED)]
            tags = [*self.each(compose_group, groups)]
        self._compose(path, tags)
        self.drop_parts(path, upload)

    def _compose(self, path: str, parts: list[str]) -> None:
        body = {
            "sourceObjects": [{"name": self.locate_key(part)[1]} for part in parts],
            "destination": {"contentType": "application/octet-stream"},
        }
        self._call("POST", f"{self._route(path)}/compose", body)

    def drop_parts(self, path: str, upload: str) -> None:
        self.remove_files([entry.path for entry in self.scan(*split(upload))])

    def _copy(self, path: str, size: int, new_path: str) -> None:
        route = f"{self._route(path)}/rewriteTo{self._route(new_path)}"
        progress = self._call("POST", route, {})
        while not progress["done"]:
            progress = self._call("POST", route, {}, rewriteToken=progress["rewriteToken"])

    def _delete(self, *paths: str) -> None:
        self._call("DELETE", self._route(paths[0]))
