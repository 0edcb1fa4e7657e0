"""Metrics and a verdict for any model's output, without Spark or Java."""

from fairrec.audit.judge import audit

__all__ = ["audit"]
