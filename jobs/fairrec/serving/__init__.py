"""What serving code calls. It needs neither Spark nor torch."""
