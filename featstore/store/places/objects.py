"""The objects of an S3 bucket, through s3fs, with the conditional writes that it leaves to its caller."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from botocore.exceptions import BotoCoreError, NoCredentialsError
from s3fs import S3FileSystem

CONNECTIONS = 32
_UNMET = ("PreconditionFailed", "NoSuchKey")
_CONFLICT_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds
DELETIONS = 1000  # S3's limit for one request


def _code(error: OSError) -> str:
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", "")


@cache
def _filesystem(process: int, environment: tuple[tuple[str, str], ...]) -> S3FileSystem:
    """One per process, since s3fs hangs after a fork. With concurrency it would read a large record in torn parts."""
    config = {"max_pool_connections": CONNECTIONS}
    return S3FileSystem(use_listings_cache=False, skip_instance_cache=True, max_concurrency=1, config_kwargs=config)


class Objects:
    def __init__(self, bucket: str):
        self._bucket = bucket
        self._environment = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))

    @contextmanager
    def _s3(self) -> Iterator[S3FileSystem]:
        try:
            yield _filesystem(os.getpid(), self._environment)
        except NoCredentialsError:
            raise PermissionError(
                "there are no credentials. Set $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY"
            ) from None
        except (BotoCoreError, ValueError) as error:
            raise OSError(str(error).rstrip(".")) from None
        except OSError as error:
            if _code(error) == "NoSuchBucket":
                raise OSError(f"there is no bucket '{self._bucket}'") from None
            raise

    def _call(self, method: str, **arguments: Any) -> Any:
        """Send one request. S3 answers 409 to a conditional write that overlaps another, and asks for it again."""
        pauses = iter(_CONFLICT_PAUSES)
        while True:
            try:
                with self._s3() as s3:
                    return s3.call_s3(method, Bucket=self._bucket, **arguments)
            except OSError as error:
                if _code(error) != "ConditionalRequestConflict" or not (pause := next(pauses, 0)):
                    raise
            time.sleep(pause)

    def read(self, key: str) -> bytes:
        with self._s3() as s3:
            return s3.cat_file(f"{self._bucket}/{key}")

    def version(self, key: str) -> str | None:
        """The object's ETag, or None if there is no object."""
        try:
            return self._call("head_object", Key=key)["ETag"]
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes | memoryview) -> None:
        self._call("put_object", Key=key, Body=bytes(data))

    def swap(self, key: str, data: bytes | memoryview, version: str | None) -> str | None:
        """Write only if the object is at ``version``. Returns the new version, or None if it was not."""
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        try:
            return self._call("put_object", Key=key, Body=bytes(data), **condition)["ETag"]
        except OSError as error:
            if _code(error) not in _UNMET:
                raise
        # A request whose answer was lost is sent again, and then fails on what it wrote itself.
        found = self.version(key)
        try:
            return found if found and found != version and self.read(key) == data else None
        except FileNotFoundError:
            return None

    def copy(self, source: str, target: str) -> None:
        self._call("copy_object", Key=target, CopySource={"Bucket": self._bucket, "Key": source})

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), DELETIONS):
            doomed = [{"Key": key} for key in keys[start : start + DELETIONS]]
            for refusal in self._call("delete_objects", Delete={"Objects": doomed, "Quiet": True}).get("Errors", ()):
                raise OSError(f"{refusal['Key']} cannot be deleted ({refusal.get('Message')})")

    def listing(self, prefix: str) -> Iterator[tuple[str, float]]:
        """The keys below ``prefix``, without it, and when each was written."""
        page: dict[str, str] = {}
        while True:
            answer = self._call("list_objects_v2", Prefix=prefix, **page)
            for found in answer.get("Contents", ()):
                if not found["Key"].endswith("/"):  # some servers list folders
                    yield found["Key"].removeprefix(prefix), found["LastModified"].timestamp()
            if not answer.get("IsTruncated"):
                return
            page = {"ContinuationToken": answer["NextContinuationToken"]}
