"""gRPC. Only a server with a grpc_port imports this.

Each request becomes an Exchange, as one over HTTP does, and takes the same way from there on: through the
router, to an endpoint and its codec. So what is here is grpcio (transport.py), the calls that make and
answer exchanges (calls.py, streams.py), and the messages' own forms.
"""
