"""A decision's folder: a manifest pins the other files by their checksums, and itself by one more."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json
from upath import UPath

from fairrec.files import is_file, require_format, write_whole
from fairrec_core.errors import InputError

FORMAT = 1
MANIFEST = "decision.json"


def seal(folder: UPath, contents: Mapping[str, bytes], description: Mapping[str, Any]) -> None:
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    manifest = {"format": FORMAT, **description, "sha256": checksums}
    manifest = json.loads(to_json(manifest, inf_nan_mode="null", fallback=lambda scalar: scalar.item()))
    stated = json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1).encode()
    for name, content in {**contents, MANIFEST: stated}.items():  # the manifest marks it as finished, so comes last
        write_whole(folder / name, content)


def is_sealed(folder: UPath) -> bool:
    return is_file(folder / MANIFEST)


def read_manifest(folder: UPath) -> dict[str, Any]:
    if not is_sealed(folder):
        raise InputError(f"{folder} holds no finished decision: {MANIFEST} is missing. Name the folder that has it.")
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        require_format(manifest["format"], FORMAT, path)
        stated = manifest.pop("checksum")
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Restore the folder from a backup.") from None
    if stated != _checksum(manifest):
        raise InputError(f"{path} was changed after it was written. Restore the folder from a backup.")
    return manifest


def _checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def read_intact(folder: UPath, name: str, manifest: Mapping[str, Any]) -> bytes:
    path = folder / name
    content = path.read_bytes() if is_file(path) else b""
    if hashlib.sha256(content).hexdigest() != manifest["sha256"][name]:
        raise InputError(f"{path} is missing, or was changed after it was written. Restore the folder from a backup.")
    return content
