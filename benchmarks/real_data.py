"""On real data: whether the gate's intervals cover true values, and what each remedy does at its defaults."""

import argparse
from functools import partial

from benchmarks.calibration import shipped_reranker
from benchmarks.cold_start import own_model
from benchmarks.federated import groups
from benchmarks.harness import Results
from benchmarks.real_coverage import coverage
from benchmarks.real_remedies import CASES, remedies

PARTS = {
    "coverage": coverage,
    **{name: partial(remedies, name=name) for name in CASES},
    "calibration": shipped_reranker,
    "new-items": partial(own_model, name="deepmusic"),
    "scaling": groups,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    results = Results("real-data")
    for part in parser.parse_args().parts:
        PARTS[part](results)
    results.finish()


if __name__ == "__main__":
    main()
