"""What each call of the SDK does, written once for both clients and without I/O.

A call is a generator. It yields a request to have it sent, and is resumed with the reply or with
the transport's error. It yields a number to pause for that many seconds. What it returns is the
call's result. Client and AsyncClient differ only in how they send and how they pause.
"""
