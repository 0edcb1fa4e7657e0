"""One file a step of the night. `graph` puts them in order."""
