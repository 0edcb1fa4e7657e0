"""Files and readers: the one way in for `audit` and ingest."""
