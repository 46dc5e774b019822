"""The same workloads written for each server. These files run in that server's own environment."""
