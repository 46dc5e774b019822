"""The batching operations."""
