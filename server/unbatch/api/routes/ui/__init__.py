"""The pages for people: the live page at /ui, and /docs."""
