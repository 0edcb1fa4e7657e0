"""Models that are trained outside fairrec. Nothing here needs a JVM."""
