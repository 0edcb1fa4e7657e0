"""Scores for items with no history, from their content, and the remedies that give each of them a fair start."""
