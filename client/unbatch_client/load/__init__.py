"""`unbatch load`: a load tester for any server that speaks the Open Inference Protocol.

    arguments → workload (generated or read from files) → session → results → terminal, JSON, report

A session is a series of runs. In a run, a pattern decides when requests are due, the sender carries
them, and the recorder keeps the figures.
"""
