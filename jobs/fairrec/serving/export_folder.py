"""An export's folder appears whole, and takes the place of nothing but an earlier export."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from filelock import FileLock

from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError
from fairrec_core.policy.document import POLICY

KIND = "fairrec export"
MANIFEST = "manifest.json"
PERSONAL = "personal"
FILES = {MANIFEST, POLICY, "items.npy", "items.parquet", "default_user.npy", PERSONAL} | {
    f"{PERSONAL}/{name}" for name in (MANIFEST, POLICY, "users.npy", "users.npz", "users.parquet", "histories.parquet")
}


def target_folder(out: str | PathLike[str], warehouse: Warehouse) -> Path:
    if "://" in str(out):
        raise InputError(f"{out} is no local folder, and only that can appear whole. Export to a disk, and copy it.")
    folder = Path(out).resolve()
    if folder.is_relative_to(str(warehouse)):
        raise InputError(f"{out} lies in the warehouse, where `forget` would not find it. Choose another folder.")
    if folder.is_mount() or folder == Path.cwd():
        raise InputError(f"{out} is the working folder or a mount point, and cannot be replaced. Name a folder in it.")
    return folder


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives a draft that takes the folder's place at the end."""
    _require_replaceable(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_name(f".{folder.name}.fairrec-lock")).acquire()
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot write to {folder.parent}: {error.strerror}. Choose another folder.") from None
    work = folder.with_name(f".{folder.name}.fairrec-draft")
    with lock:
        shutil.rmtree(work, ignore_errors=True)  # what a killed export left
        try:
            (work / "new").mkdir(parents=True)
            yield work / "new"
            _require_replaceable(folder)
            with suppress(FileNotFoundError):
                folder.rename(work / "old")
            (work / "new").rename(folder)
        finally:
            if (work / "old").exists() and not folder.exists():
                (work / "old").rename(folder)
            shutil.rmtree(work)


def _require_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a new or empty folder.")
    ours: set[str] = set()
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        if json.loads((folder / MANIFEST).read_bytes())["kind"] == KIND:
            ours = FILES
    held = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    if other := next((name for name in held if name not in ours), None):
        raise InputError(f"{folder} holds {other}, which is no part of an export. Name a new or empty folder.")
