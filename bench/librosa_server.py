"""The usual way to serve features: FastAPI and librosa. Run under uvicorn, with a process per core."""

import io

import numpy as np
import soundfile
from fastapi import FastAPI, Request, Response

from featstore.features.recipes import make_recipe

app = FastAPI()
make_recipe("mixed", 16_000, {}).feature.reference(np.random.default_rng(0).standard_normal(160_000, np.float32))


@app.post("/v1/features/{name}")
async def features(name: str, request: Request) -> Response:
    samples, sr = soundfile.read(io.BytesIO(await request.body()), dtype="float32")
    file = io.BytesIO()
    np.save(file, make_recipe(name, sr, {}).feature.reference(samples))
    return Response(file.getvalue())
