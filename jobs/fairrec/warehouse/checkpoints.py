"""Where a long fit keeps its state, so that it resumes after a kill."""

import hashlib
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from upath import UPath

from fairrec.io.files import exists, write_whole

CHECKPOINTS = "checkpoints"  # in a run's folder


@dataclass(frozen=True)
class FolderCheckpoints:
    folder: UPath

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        contiguous = {key: np.require(values, requirements="C") for key, values in arrays.items()}
        write_whole(self._path(name), safetensors.numpy.save(contiguous))

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        path = self._path(name)
        return safetensors.numpy.load(path.read_bytes()) if exists(path) else None

    def _path(self, name: str) -> UPath:
        return self.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.safetensors"
