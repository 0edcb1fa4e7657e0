"""Reads a config file, and words what is wrong with it."""

import re
from collections.abc import Hashable
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from fairrec.config.night import Evaluation
from fairrec.config.schema import Config
from fairrec.config.validation import validated
from fairrec.io.paths import PASSWORD
from fairrec_core.errors import InputError
from fairrec_core.gate import Gate
from fairrec_core.tuning.recipe import Recipe

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000  # with aliases written out
# git-sync names each checkout after its commit, and Airflow keeps its DAG bundles in a folder that it may empty.
PASSING_FOLDER = re.compile(r"/((rev-)?[0-9a-f]{40}|[0-9a-f]{64}|dag_bundles)(?=/)")
WHERE_FROM = "It must be a file on this machine, and `fairrec init DIR` writes one."


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # YAML lets the last of two equal keys win, which could drop a rule unnoticed.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"the key {key.value!r} stands twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_config(path: str | PathLike[str]) -> Config:
    """The config in a YAML file. Its paths are relative to that file."""
    content = _read(Path(path))
    config = validated(Config, content, Path(path))
    _require_lasting_warehouse(config.warehouse, str(content.get("warehouse", "")), path)
    config._path = str(Path(path).resolve())
    return config


def _require_lasting_warehouse(warehouse: str, given: str, path: str | PathLike[str]) -> None:
    is_relative = "://" not in given and not Path(given).expanduser().is_absolute()
    if is_relative and (passing := PASSING_FOLDER.search(warehouse)):
        raise InputError(
            f"{path}: the warehouse would be {warehouse}, inside the checkout {passing[1]}. The next commit would "
            "start a new one, with no champion. Set `warehouse` to an absolute path that lasts, or to s3://."
        )


def load_gate(path: str | PathLike[str]) -> Gate:
    """Only the `gate:` section of a file."""
    content = _read(Path(path))
    if "gate" not in content:
        raise InputError(f"{path} has no `gate:` section. Put the rules under `gate:` and `rules:`.")
    return validated(Gate, content["gate"], Path(path), "gate")


def load_evaluation(path: str | PathLike[str]) -> Evaluation:
    """Only the `evaluation:` section of a file, or the defaults if it has none."""
    return validated(Evaluation, _read(Path(path)).get("evaluation") or {}, Path(path), "evaluation")


def load_recipes(path: str | PathLike[str]) -> dict[str, Recipe]:
    """A file that gives each of some names a `model` and `remedies`."""
    return {str(name): validated(Recipe, given, Path(path), str(name)) for name, given in _read(Path(path)).items()}


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a config. Is it the right file?"
            )
        raw = path.read_bytes()
        _screen(raw, path)
        content = yaml.load(raw, _Loader)
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}. {WHERE_FROM}") from None
    except yaml.MarkedYAMLError as error:
        place = _place(path, error.problem_mark)
        raise InputError(f"{place}: {error.problem}. Mend the YAML there; indent with spaces.") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} holds a date or a number that is not one: {error}. Mend it, or quote it.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no keys such as `name:` and `gate:`. `fairrec init DIR` writes an example.")
    return content


def _place(path: Path, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}" if mark else str(path)


def _screen(raw: bytes, path: Path) -> None:
    """Refuses what must not be loaded: a file past the limits, and a password, which a later error could repeat."""
    values, open_at, sizes = 0, [], dict[str | None, int]()
    for event in yaml.parse(raw, yaml.SafeLoader):
        if isinstance(event, yaml.ScalarEvent) and PASSWORD.search(event.value):
            raise InputError(
                f"{_place(path, event.start_mark)}: a URL holds a password, and the config is stored with every run. "
                "Give credentials through the environment."
            )
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_at.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_at.pop()
            sizes[anchor] = values - start
        if len(open_at) > MAX_DEPTH or values > MAX_VALUES:
            raise InputError(f"{path} is past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values. Simplify it.")
