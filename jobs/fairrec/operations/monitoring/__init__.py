"""The parts of `monitor`: what it judges on a day, and what it does about a breach."""
