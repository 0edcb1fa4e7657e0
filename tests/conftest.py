import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from filelock import FileLock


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

    def copy_to(self, folder):
        """A copy of the warehouse and its configs. They still read this one's logs, so none is new."""
        shutil.copytree(self.folder / "warehouse", folder / "warehouse")
        for name in ("plain.yaml", "fairrec.yaml"):
            text = (self.folder / name).read_text()
            (folder / name).write_text(text.replace("logs/", f"{self.folder}/logs/"))
        return Finished(folder)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """The temporary folder that all workers of this run of pytest have in common."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session")
def finished(request, shared_folder):
    """Read it only. A test that changes anything takes `copied`. Both need the mark `spark`."""
    from fairrec import load_config, run_night
    from fairrec.demo import write_demo
    from fairrec_core.simulator.scenarios import SMALL

    folder = Path(request.config.getoption("--finished") or shared_folder / "finished").resolve()
    with FileLock(shared_folder / "finished.lock"):
        if not (folder / "warehouse" / "ledger").exists():
            for path in write_demo(folder, SMALL):
                run_night(load_config(path))
    return Finished(folder)


@pytest.fixture
def copied(finished, tmp_path):
    return finished.copy_to(tmp_path)
