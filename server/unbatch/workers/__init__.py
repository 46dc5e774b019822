"""Model processes: what runs in one, how the server talks to it, and how it is kept alive."""
