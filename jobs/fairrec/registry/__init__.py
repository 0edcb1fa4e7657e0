"""Stored models, the ledger that says which is champion, and its mirror in MLflow."""
