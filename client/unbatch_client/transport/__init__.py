"""Transports carry a request to the server and bring back its reply.

The clients have their own, because httpx's pool rescans every connection for every request, and its
timeouts bound each read instead of the call. These keep idle connections on a stack, parse with
llhttp, and give up at the request's deadline. A user's httpx transport goes behind an adapter.

All of them raise httpx's errors. Ours raise httpx.NetworkError only if no byte of a reply has arrived.
"""
