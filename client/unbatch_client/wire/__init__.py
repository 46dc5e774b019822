"""Tensors as they travel: datatypes, exact conversion, and the v2 codec. The server uses these too."""
