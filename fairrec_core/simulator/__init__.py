"""Seeded logs of a recommender whose users' real preferences are known."""

from fairrec_core.simulator.night import SimulatedNight
from fairrec_core.simulator.settings import Simulation
from fairrec_core.simulator.world import World

__all__ = ["SimulatedNight", "Simulation", "World"]
