"""A lock on S3: one object, which only conditional puts change, and which its holder rewrites while it lives."""

import os
import socket
import threading
import uuid
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from botocore.exceptions import BotoCoreError
from fsspec.asyn import sync
from upath import UPath

LEASE_SECONDS = 120  # a holder that is silent for this long counts as dead
RENEWALS_A_LEASE = 8
BEATEN = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


class Holding(NamedTuple):
    holder: str  # empty once it is released
    age: float  # by the store's clock alone, so those of the machines need not agree
    condition: dict[str, str]  # lets a put through only if nobody has written since


class Lease:
    def __init__(self, path: UPath) -> None:
        self.path = path
        self.holder = f"process {os.getpid()} on {socket.gethostname()} ({uuid.uuid4().hex})"
        self.is_lost = False
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_alive, daemon=True)

    def try_to_take(self) -> bool:
        found = self.holding()
        if not found.holder or found.age > LEASE_SECONDS:
            self._put(self.holder, found)
            found = self.holding()  # a put that the client repeated is refused, although its first try won
        if found.holder == self.holder:
            self._renewer.start()
        return found.holder == self.holder

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        self._rewrite("")

    def holding(self) -> Holding:
        fs, (bucket, key) = self.path.fs, self.path.path.split("/", 1)
        try:
            reply = fs.call_s3("get_object", Bucket=bucket, Key=key)
        except FileNotFoundError:
            return Holding("", 0, {"IfNoneMatch": "*"})
        content = sync(fs.loop, reply["Body"].read)
        age = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"]) - reply["LastModified"]
        return Holding(content.decode().partition("\n")[0], age.total_seconds(), {"IfMatch": reply["ETag"]})

    def _keep_alive(self) -> None:
        while not (self.is_lost or self._released.wait(LEASE_SECONDS / RENEWALS_A_LEASE)):
            self._rewrite(self.holder)

    def _rewrite(self, holder: str) -> None:
        with suppress(OSError, BotoCoreError):  # the next renewal makes up for it, or else the lease runs out
            found = self.holding()
            if found.holder == self.holder:
                self._put(holder, found)
            else:
                self.is_lost = True

    def _put(self, holder: str, found: Holding) -> None:
        try:
            # An ETag is a hash of the content, so no two puts may have the same.
            self.path.fs.pipe_file(self.path.path, f"{holder}\n{uuid.uuid4().hex}".encode(), **found.condition)
        except OSError as error:
            if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") not in BEATEN:
                raise
