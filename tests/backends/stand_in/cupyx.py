from cupy import _rubbish as empty_pinned

__all__ = ["empty_pinned"]
