"""The access log and traces, for HTTP and gRPC alike. While both are off, no request passes through here."""
