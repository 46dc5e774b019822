"""Keeps a server under random good and bad requests, kills and reloads, and checks every answer."""
