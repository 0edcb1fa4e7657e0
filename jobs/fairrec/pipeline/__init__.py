"""A night: its graph of steps, what they share, and how they are run."""
