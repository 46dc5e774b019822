"""The path of an inference request: pick its model and protocol, decode, submit, encode."""
