"""Dense matrices of numbers between spaces, as research data sets publish them. Rows and columns count from 0."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from upath import UPath

from fairrec_core.errors import InputError


def read_matrix(plain: Path) -> pa.Table:
    """`row`, `column` and `value` of each cell that is not 0."""
    matrix = np.loadtxt(plain, ndmin=2)
    rows, columns = matrix.nonzero()
    return pa.table({"row": rows, "column": columns, "value": matrix[rows, columns]})


def read_one_hot(plain: Path, path: UPath, names: list[str]) -> pa.Table:
    """`row`, and a column for each feature among `names`, which read `feature:value`. Several values join with |."""
    flags = np.loadtxt(plain, ndmin=2) != 0
    if len(names) != flags.shape[1] or not all(":" in name for name in names):
        raise InputError(
            f"{path} has {flags.shape[1]} columns, and {len(names)} names were given. "
            "Set `header` or `header_file` to one name a column, each in the form feature:value."
        )
    features, values = np.array([name.split(":", 1) for name in names]).T
    columns = {
        str(feature): pa.array(["|".join(values[row & (features == feature)]) for row in flags], pa.string())
        for feature in dict.fromkeys(features)
    }
    return pa.table({"row": np.arange(len(flags)), **columns})
