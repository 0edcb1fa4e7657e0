"""A recipe, which is a model and its remedies, and the search over its strengths."""
