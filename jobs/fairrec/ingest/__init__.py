"""From users' logs to `events`, `items` and `users`. `fairrec.pipeline.steps.ingest` puts the parts together."""
