"""Finds the groups of users and items that a model serves worse than the rest."""

from fairrec_core.scan.findings import Finding, Scan, Searched
from fairrec_core.scan.scanning import scan

__all__ = ["Finding", "Scan", "Searched", "scan"]
