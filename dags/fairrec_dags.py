"""Airflow DAGs for each config in configs/, or in the folders that FAIRREC_CONFIGS lists."""

import os
from pathlib import Path

from fairrec.airflow import config_dags

FOLDERS = os.environ.get("FAIRREC_CONFIGS") or str(Path(__file__).parent / "configs")

config_dags(*FOLDERS.split(os.pathsep))
