import os
from pathlib import Path

import pytest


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
