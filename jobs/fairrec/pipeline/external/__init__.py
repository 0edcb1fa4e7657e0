"""A night's side of an external model: taking the candidate in, exchanging tables, and noticing changed files."""
