"""A decision's folder: a manifest pins the other files by their checksums, and itself by one more."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json
from upath import UPath

from fairrec.io.files import is_file, require_format
from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError

FORMAT = 2
MANIFEST = "decision.json"


def checksums(contents: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def manifest_bytes(description: Mapping[str, Any], pinned: Mapping[str, str]) -> bytes:
    """A folder that has its manifest is finished, so write it last."""
    manifest = {"format": FORMAT, **description, "sha256": pinned}
    manifest = json.loads(to_json(manifest, inf_nan_mode="null", fallback=lambda scalar: scalar.item()))
    return json.dumps(manifest | {"checksum": checksum_of(manifest)}, indent=1).encode()


def has_manifest(folder: UPath) -> bool:
    return is_file(folder / MANIFEST)


def read_manifest(folder: UPath) -> dict[str, Any]:
    if not has_manifest(folder):
        raise InputError(f"{folder} holds no finished decision: {MANIFEST} is missing. Name the folder that has it.")
    path = folder / MANIFEST
    try:
        manifest = json.loads(_content(path))
        require_format(manifest["format"], FORMAT, path)
        stated = manifest.pop("checksum")
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Restore the folder from a backup.") from None
    if stated != checksum_of(manifest):
        raise InputError(f"{path} was changed after it was written. Restore the folder from a backup.")
    return manifest


def _content(path: UPath) -> bytes:
    with accessing(path):
        return path.read_bytes()


def checksum_of(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def read_intact(folder: UPath, name: str, manifest: Mapping[str, Any]) -> bytes:
    path = folder / name
    content = _content(path) if is_file(path) else b""
    if hashlib.sha256(content).hexdigest() != manifest["sha256"][name]:
        raise InputError(f"{path} is missing, or was changed after it was written. Restore the folder from a backup.")
    return content
