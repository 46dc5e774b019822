"""Loading, reloading, looking up and stopping the models of a plan."""
