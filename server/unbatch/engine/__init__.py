"""Serving models in an asyncio program: submit, dispatch, scatter and retry."""
