"""Looking after a champion between nights."""
