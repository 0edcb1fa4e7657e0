"""One file a step of the night, and nothing else. `pipeline.graph` puts them in order."""
