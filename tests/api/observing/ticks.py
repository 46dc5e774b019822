import unbatch


@unbatch.model(inputs={"n": "int64"}, outputs={"tick": "int64"}, per_row=True, check_independence=False)
def ticks(n):
    yield n
    yield 1 // int(n)
