"""Rows, timers and the rendezvous: the parts of batching that the engine and `unbatch.ops` share."""
