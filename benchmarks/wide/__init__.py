"""Times everything that users call, each beside the best other way to do the same job."""
