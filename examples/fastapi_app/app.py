"""Batching inside your own FastAPI app, with no Unbatch server.

uvicorn app:app --app-dir examples/fastapi_app
curl localhost:8000/nearest --json '{"point": [0.9, 0.8, 0.1]}'
"""

from typing import Annotated

import numpy as np
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from numpy.typing import NDArray
from pydantic import BaseModel, Field

import unbatch

COLORS = {
    "black": (0, 0, 0),
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "white": (1, 1, 1),
}
NAMES = np.array(list(COLORS))
CENTERS = np.array(list(COLORS.values()), np.float32)

Channel = Annotated[float, Field(ge=0, le=1)]


class Query(BaseModel):
    # Checking the shape here keeps a malformed request from opening a batch that no other fits.
    point: tuple[Channel, Channel, Channel]


class Match(BaseModel):
    color: str
    distance: float


@unbatch.batch_function(max_batch_size=64, batch_timeout_micros=2_000)
def nearest_colors(points: NDArray[np.float32]) -> tuple[NDArray[np.str_], NDArray[np.float32]]:
    """Runs in a thread, on the points of many requests at once."""
    distances = np.linalg.norm(points[:, None] - CENTERS, axis=-1)
    return NAMES[distances.argmin(axis=1)], distances.min(axis=1)


app = FastAPI()


@app.post("/nearest")
async def nearest(query: Query) -> Match:
    colors, distances = await nearest_colors(np.array([query.point], np.float32))
    return Match(color=colors.item(), distance=distances.item())


@app.exception_handler(unbatch.Unavailable)
async def queue_is_full(request: Request, error: unbatch.Unavailable) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, error.status, headers={"Retry-After": "1"})
