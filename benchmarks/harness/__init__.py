"""What the benchmarks share: starting servers, loading them and reporting."""
