"""What happens after a batch fails: it runs again in parts, and the requests to blame are remembered."""
