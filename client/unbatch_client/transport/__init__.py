"""httpx transports that stay quick with many calls in flight.

The stock pool rescans every connection for every request, so it slows down as callers are added,
and its timeouts bound each read instead of the call. These keep idle connections on a stack, parse
with llhttp, and take the request's read timeout as the limit for the whole exchange.

They raise httpx.NetworkError only when no byte of a reply has arrived.
"""
