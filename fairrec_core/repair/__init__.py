"""Finds the policy that makes any model's candidates meet the rules, at the least cost in accuracy."""

from fairrec_core.repair.levers import Kind, Lever, can_repair
from fairrec_core.repair.obstacles import Obstacle
from fairrec_core.repair.outputs import output_under
from fairrec_core.repair.search import Repair, search
from fairrec_core.repair.users import split_users

__all__ = ["Kind", "Lever", "Obstacle", "Repair", "can_repair", "output_under", "search", "split_users"]
