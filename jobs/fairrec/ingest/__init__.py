"""From users' logs to `events`, `items` and `users`. `fairrec.steps.ingest` puts the parts together."""
