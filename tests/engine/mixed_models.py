"""Models for requests whose rows differ in shape."""

import time

import numpy as np

import unbatch

IDS = {"ids": "int64[seq]"}
SUMS = {"total": "int64", "twice": "int64[seq]"}


@unbatch.model(inputs=IDS, outputs=SUMS, pad={"ids": 0}, max_queued_rows=6000)
def padded(ids, *, times: int = 2):
    return {"total": ids.sum(axis=1), "twice": ids * times}


@unbatch.model(inputs=IDS, outputs=SUMS, ragged="seq")
def ragged(ids, lengths):
    return {"total": [row.sum() for row in np.split(ids, np.cumsum(lengths)[:-1])], "twice": ids * 2}


@unbatch.model(inputs=IDS, outputs=SUMS)
def plain(ids):
    return {"total": ids.sum(axis=1), "twice": ids * 2}


@unbatch.model(inputs=IDS, outputs=SUMS, per_row=True)
def singly(ids):
    if 666 in ids:
        raise unbatch.InvalidArgument("Not that one.")
    if 777 in ids:
        time.sleep(600)
    return {"total": ids.sum(), "twice": ids * 2}


@unbatch.model(inputs={"raw": "int64[n]"}, outputs={"ids": "int64[n]"}, per_row=True)
def copy(raw):
    return raw


piped = unbatch.pipeline(copy, padded, name="piped")


@unbatch.model(
    inputs={"words": "str[seq]", "weights": "float32[2,batch,seq]"},
    outputs={"loud": "str[seq]", "grid": "float32[seq,found]", "same": "float32[2,batch,seq]", "n": "json"},
    defaults={"weights": 1},
    per_row=True,
)
def several(words, weights):
    grid = np.ones((len(words), len(words[0])))
    return {"loud": [word.upper() for word in words], "grid": grid, "same": weights, "n": [len(words)]}


@unbatch.model(inputs=IDS, outputs={"centred": "float64"})
def mixing(ids):
    return ids.sum(axis=1) - ids.sum(axis=1).mean()


piped_mixing = unbatch.pipeline(copy, mixing, name="piped_mixing")
