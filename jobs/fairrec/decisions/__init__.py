"""A verdict as a record, and its folder."""

from fairrec.decisions.folders import FILES, METRICS, REPORT, RULES, SUMMARY
from fairrec.decisions.record import Decision, stored_outcome
from fairrec.sealing import MANIFEST

__all__ = ["FILES", "MANIFEST", "METRICS", "REPORT", "RULES", "SUMMARY", "Decision", "stored_outcome"]
