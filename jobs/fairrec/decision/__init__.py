"""A verdict as a record, and its folder."""

from fairrec.decision.folders import FILES, METRICS, REPORT, RULES, SUMMARY
from fairrec.decision.record import Decision, stored_outcome
from fairrec.warehouse.manifest import MANIFEST

__all__ = ["FILES", "MANIFEST", "METRICS", "REPORT", "RULES", "SUMMARY", "Decision", "stored_outcome"]
