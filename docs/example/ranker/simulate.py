"""Writes six days of simulated logs beside this file. They stand in for the team's own."""

from upath import UPath

from fairrec.demo import write_logs
from fairrec_core.simulator.scenarios import SMALL

if __name__ == "__main__":
    write_logs(UPath(__file__).parent / "logs", SMALL.simulation)
