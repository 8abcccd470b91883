"""Amazon S3, and stores that speak its protocol."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pbstream.core.errors import changed
from pbstream.storage.failures import StatusError
from pbstream.storage.filesystem import Entry
from pbstream.storage.objects import ObjectStore
from pbstream.storage.remote import Page

LARGEST_PLAIN_COPY = 1 << 30  # the store's limit is 5 GiB, but parts are copied side by side
COPIED_PART = 1 << 30
PASSING_CODES = ("InternalError", "SlowDown")


def s3fs_client(driver: Any) -> Callable[..., Any]:
    from fsspec.asyn import sync

    async def call(operation: str, arguments: dict[str, Any]) -> Any:
        answer = await driver._call_s3(operation, **{**driver.req_kw, **arguments})
        if body := answer.get("Body"):
            try:
                answer["Body"] = await body.read()
            finally:
                body.close()
        return answer

    return lambda operation, **arguments: sync(driver.loop, call, operation, arguments)


def boto_client(client: Any) -> Callable[..., Any]:
    def call(operation: str, **arguments: Any) -> Any:
        answer = getattr(client, operation)(**arguments)
        if body := answer.get("Body"):
            answer["Body"] = body.read()
        return answer

    return call


class S3(ObjectStore):
    """Its client takes one of botocore's operations and its arguments, and reads any body."""

    delete_batch = 1000

    def locate_key(self, path: str) -> tuple[str, str]:
        bucket, key = super().locate_key(path)
        if bucket.startswith("arn:") and bucket.endswith(":accesspoint"):
            point, _, key = key.partition("/")
            return f"{bucket}/{point}", key
        return bucket, key

    def _address(self, path: str) -> dict[str, str]:
        return dict(zip(("Bucket", "Key"), self.locate_key(path), strict=True))

    def _call(self, operation: str, path: str, **arguments: Any) -> Any:
        return self.client(operation, **self._address(path), **arguments)

    def _stat(self, path: str) -> Entry:
        answer = self._call("head_object", path)
        return Entry(path, answer["ContentLength"], _version(answer))

    def _page(self, folder: str, prefix: str, flat: bool, token: str | None) -> Page:
        bucket, key = self.locate_key(folder)
        wanted = {"Delimiter": "" if flat else "/", "ContinuationToken": token}
        wanted = {name: value for name, value in wanted.items() if value}
        answer = self.client("list_objects_v2", Bucket=bucket, Prefix=key + prefix, **wanted)
        files, folders = answer.get("Contents", ()), answer.get("CommonPrefixes", ())
        entries = [self.listed(folder, file["Key"], file["Size"], _version(file)) for file in files]
        entries += [self.listed(folder, each["Prefix"]) for each in folders]
        return entries, answer["NextContinuationToken"] if answer.get("IsTruncated") else None

    def _get(self, entry: Entry, start: int, stop: int | None) -> bytes:
        wanted = {"IfMatch": f'"{entry.version}"'} if entry.version else {}
        if stop is not None:
            wanted["Range"] = f"bytes={start}-{stop - 1}"
        answer = self._call("get_object", entry.path, **wanted)
        if entry.version and _version(answer) not in ("", entry.version):  # some ignore `IfMatch`
            raise changed(entry.path)
        data: bytes = answer["Body"]
        return data

    def _put(self, path: str, data: bytes) -> None:
        self._call("put_object", path, Body=data)

    def begin_parts(self, path: str) -> str:
        return str(self._call("create_multipart_upload", path)["UploadId"])

    def put_part(self, path: str, upload: str, number: int, data: bytes) -> str:
        answer = self._call("upload_part", path, UploadId=upload, PartNumber=number, Body=data)
        return str(answer["ETag"])

    def join_parts(self, path: str, upload: str, tags: list[str]) -> None:
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
        self._call(
            "complete_multipart_upload", path, UploadId=upload, MultipartUpload={"Parts": parts}
        )

    def drop_parts(self, path: str, upload: str) -> None:
        self._call("abort_multipart_upload", path, UploadId=upload)

    def _copy(self, path: str, size: int, new_path: str) -> None:
        self._call("copy_object", new_path, CopySource=self._address(path))

    def place(self, entry: Entry, new_path: str) -> None:
        size = entry.size or 0
        if size <= LARGEST_PLAIN_COPY:
            super().place(entry, new_path)
            return
        upload = self.change(new_path, self.begin_parts)

        def copy_part(path: str, start: int) -> str:
            answer = self._call(
                "upload_part_copy",
                new_path,
                UploadId=upload,
                PartNumber=start // COPIED_PART + 1,
                CopySource=self._address(path),
                CopySourceRange=f"bytes={start}-{min(start + COPIED_PART, size) - 1}",
            )
            return str(answer["CopyPartResult"]["ETag"])

        try:
            starts = range(0, size, COPIED_PART)
            tags = self.each(lambda start: self.request(entry.path, copy_part, start), starts)
            self.change(new_path, self.join_parts, upload, tags)
        except BaseException:
            self.change(new_path, self.drop_parts, upload)
            raise

    def _delete(self, *paths: str) -> None:
        if len(paths) == 1:
            self._call("delete_object", paths[0])
            return
        batch = {"Objects": [{"Key": self.locate_key(path)[1]} for path in paths], "Quiet": True}
        answer = self.client("delete_objects", Bucket=self.locate_key(paths[0])[0], Delete=batch)
        for failure in answer.get("Errors", ()):
            if (code := failure["Code"]) != "NoSuchKey":
                status = 503 if code in PASSING_CODES else 403 if code == "AccessDenied" else 400
                raise StatusError(status, f"deleting {failure['Key']}: {code}")


def _version(answer: dict[str, Any]) -> str:
    return str(answer.get("ETag", "")).strip('"')
