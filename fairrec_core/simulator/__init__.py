"""Seeded logs of a recommender whose users' real preferences are known."""

from fairrec_core.simulator.night import RunContext
from fairrec_core.simulator.settings import Simulation
from fairrec_core.simulator.world import World

__all__ = ["RunContext", "Simulation", "World"]
