"""HTTP: one module for each protocol, the connection that all of them share, and the server."""
