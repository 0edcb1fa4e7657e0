import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml


def pytest_addoption(parser):
    parser.addoption("--finished", metavar="DIR", help="keep the finished warehouse here, and reuse it next time")


@pytest.fixture(scope="session")
def research_data():
    """Finds a public data set by its folder's name, and skips the test where it is absent."""

    def find(name):
        folder = Path(os.environ.get("FAIRREC_DATA", "data")) / name
        if not folder.is_dir():
            pytest.skip(f"FAIRREC_DATA holds no {name}")
        return folder

    return find


@pytest.fixture(scope="session")
def spark():
    from fairrec.spark.session import start_session

    return start_session()


@dataclass
class Finished:
    """Two nights of one day of simulated logs: the plain model is blocked, and the repaired one is champion."""

    folder: Path

    @property
    def path(self):
        return self.folder / "fairrec.yaml"

    @property
    def config(self):
        from fairrec.config import load_config

        return load_config(self.path)

    @property
    def warehouse(self):
        from fairrec.warehouse import Warehouse

        return Warehouse(self.folder / "warehouse")

    @property
    def blocked(self):
        return self._night(0)

    @property
    def promoted(self):
        return self._night(1)

    def _night(self, index):
        from dataclasses import replace

        from fairrec.steps.night import Night
        from fairrec.warehouse.runs import Run

        run = sorted(Run.find(self.warehouse), key=lambda run: run.planned_at)[index]
        return Night(self.warehouse, replace(run, config_path=str(self.folder / Path(run.config_path).name)))

    def edit(self, **sections):
        self.path.write_text(yaml.safe_dump(yaml.safe_load(self.path.read_text()) | sections))


@pytest.fixture(scope="session")
def finished(request, tmp_path_factory):
    """Read it only. A test that changes anything takes `copied`. Both need the mark `spark`."""
    from fairrec import load_config, run_night
    from fairrec.demo import write_demo
    from fairrec_core.simulator.scenarios import SMALL

    folder = Path(request.config.getoption("--finished") or tmp_path_factory.mktemp("finished")).resolve()
    if not (folder / "warehouse" / "ledger").exists():
        for path in write_demo(folder, SMALL):
            run_night(load_config(path))
    return Finished(folder)


@pytest.fixture
def copied(finished, tmp_path):
    """A copy of the finished warehouse and its configs. They still read the first one's logs, so none is new."""
    shutil.copytree(finished.folder / "warehouse", tmp_path / "warehouse")
    for name in ("plain.yaml", "fairrec.yaml"):
        text = (finished.folder / name).read_text()
        (tmp_path / name).write_text(text.replace("logs/", f"{finished.folder}/logs/"))
    return Finished(tmp_path)
