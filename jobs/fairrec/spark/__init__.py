"""All that needs a JVM: the session, Delta writes, and DataFrame -> DataFrame transforms."""
