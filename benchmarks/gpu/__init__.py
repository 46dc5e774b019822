"""Unbatch on a GPU: `make check-gpu`, `make bench-gpu` and `make install-gpu`."""
