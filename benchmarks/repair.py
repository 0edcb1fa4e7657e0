"""`fairrec repair`: real models, peers, error rates and the time of one request. Name some parts to run only those."""

import argparse

from benchmarks.harness import Results
from benchmarks.policy import request_speed
from benchmarks.repair_errors import error_rates
from benchmarks.repair_peers import curves, race
from benchmarks.repair_real import real_models

PARTS = {"real": real_models, "curves": curves, "race": race, "errors": error_rates, "request": request_speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    results = Results("repair")
    for part in parser.parse_args().parts:
        PARTS[part](results)
    results.finish()


if __name__ == "__main__":
    main()
