"""Each module is one `make bench NAME=...`."""
