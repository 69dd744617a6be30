"""``featstore.serve``: features of posted audio, and a folder's stores."""

import asyncio
import io
import os
import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from prometheus_client import Counter, Gauge, Histogram
from starlette.datastructures import QueryParams

from featstore.audio.decode import Piece
from featstore.compute.clips import ClipFeatures, ClipPipeline
from featstore.errors import AudioError, FeatstoreError, TooLongError, UsageError
from featstore.features import DEFAULT_FEATURES, FEATURES
from featstore.features.feature import Channel
from featstore.features.recipes import Recipe, make_recipe, typed_parameters
from featstore.internal.paths import check_local
from featstore.service import limits, stores
from featstore.service.app import Service
from featstore.service.batching import Batcher
from featstore.service.cache import Cache, key
from featstore.store.chunks import Rows
from featstore.store.table import RECORD

_NPY, _JSON = "application/x-npy", "application/json"
_WARM_RATE = 16_000
# As arguments of the route, FastAPI would spend a fifth of the event loop's time on reading them.
_PARAMETERS = [
    {"name": "name", "in": "path", "required": True, "schema": {"type": "string", "enum": list(FEATURES)}},
    {"name": "sr", "in": "query", "schema": {"type": "integer"}},
    {"name": "channel", "in": "query", "schema": {"type": "string", "default": "0"}},
]


@lru_cache(maxsize=256)
def _recipes(name: str, query_string: bytes) -> Callable[[int], Recipe]:
    """Check a request's options. The result gives their recipe for a recording at some rate."""
    if name not in FEATURES:
        raise HTTPException(404, f"There is no feature '{name}'. Choose from {', '.join(FEATURES)}.")
    query = dict(QueryParams(query_string))
    channel = query.pop("channel", "0")
    if not re.fullmatch(r"[0-9]{1,4}|mean", channel):
        raise UsageError(f"channel is '{channel}', but must be a number from 0, or 'mean'.")
    picked: Channel = "mean" if channel == "mean" else int(channel)
    sr: Any = query.pop("sr", None)
    with suppress(TypeError, ValueError):  # text is refused later, with the limits
        sr = float(sr)
    params = typed_parameters(name, query)

    @lru_cache(maxsize=8)
    def recipe(rate: int) -> Recipe:
        return make_recipe(name, rate if sr is None else sr, params, channel=picked, source="The audio")

    return recipe


def _size(piece: Piece, recipe: Recipe) -> int:
    """The bytes of the signal that the recipe takes, unless that or its frames would be beyond the limits."""
    samples = len(piece.samples) * recipe.sr // piece.sr
    if samples > limits.SAMPLES or recipe.feature.cost(samples) > limits.VALUES:
        raise TooLongError(
            f"With these parameters the audio has {samples:,} samples and {recipe.feature.cost(samples):,} values in "
            f"its frames. The limits are {limits.SAMPLES:,} and {limits.VALUES:,}."
        )
    return 4 * samples


def _wants_json(accept: str) -> bool:
    """Whether ``Accept`` prefers JSON to ``.npy``."""
    weights = {_JSON: 0.0, _NPY: 0.0}
    for kind, weight in re.findall(r"([\w*+./-]+)(?:\s*;\s*q=([01](?:\.\d*)?))?", accept.lower()):
        weights[_NPY if kind == "application/octet-stream" else kind] = float(weight or 1)
    return weights[_JSON] > weights[_NPY]


@lru_cache(maxsize=256)
def _npy_header(shape: tuple[int, ...]) -> bytes:
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def _as_npy(values: Rows) -> bytes:
    if not np.isfinite(values).all():
        raise AudioError("The audio is too loud for these parameters: the values overflow.")
    return b"".join([_npy_header(values.shape), np.ascontiguousarray(values, "<f4").data])


def _as_json(npy: bytes) -> bytes:
    if len(npy) > 4 * limits.JSON_VALUES:
        raise HTTPException(406, f"The answer has over {limits.JSON_VALUES:,} values, too many for JSON. Take {_NPY}.")
    return orjson.dumps(np.load(io.BytesIO(npy)), option=orjson.OPT_SERIALIZE_NUMPY)


def _add_features(service: Service, cache: Cache, device: str) -> None:
    registry = service.registry
    sizes = Histogram("featstore_batch_clips", "Clips per batch.", buckets=(1, 2, 4, 8, 16, 32, 64), registry=registry)
    lookups = Counter("featstore_cache_lookups", "Hits and misses.", ["result"], registry=registry)
    Gauge("featstore_cache_bytes", "The cache's size on disk.", registry=registry).set_function(lambda: cache.volume)
    batcher = Batcher(sizes.observe)

    @lru_cache(maxsize=64)
    def pipeline_for(recipe: Recipe) -> ClipPipeline:
        return ClipPipeline([recipe], recipe.channel, device)

    noise = Piece(np.random.default_rng(0).random((_WARM_RATE, 1), np.float32), _WARM_RATE, 0, None, True)
    for name in DEFAULT_FEATURES:  # so that the first request does not pay for the tables
        list(pipeline_for(make_recipe(name, _WARM_RATE, {})).run([("", lambda: [noise])]))

    def find(piece: Piece, recipe: Recipe, claim: limits.Claim) -> bytes | Future[bytes]:
        size, pipeline = _size(piece, recipe), pipeline_for(recipe)
        try:
            pending = pipeline.prepare("", piece)
        except AudioError as error:
            raise AudioError(f"The audio {error}.") from None
        found = cache.get(place := key(pending.clip.content, recipe))
        lookups.labels("miss" if found is None else "hit").inc()
        if found is not None:
            return found

        def keep(clip: ClipFeatures) -> bytes:
            cache.put(place, npy := _as_npy(clip.values[recipe.name]))
            return npy

        claim.add(size=size)
        return batcher.submit(pipeline, pending, keep)

    @service.post_audio(
        "/v1/features/{name}", "Compute a feature of an audio file", {_NPY: {}, _JSON: {}}, parameters=_PARAMETERS
    )
    async def features(request: Request) -> Response:
        """Answers float32 (frames, bins), or (193,) for `mixed`: as `.npy`, or as JSON if `Accept` prefers that.

        `sr` resamples, and `channel` is a number or `mean`. The feature's own parameters go in the query too, as in
        `n_mels=64`. The header `X-Cache` says `hit` or `miss`.
        """
        recipe_at = _recipes(request.path_params["name"], request.scope["query_string"])

        def start(piece: Piece) -> bytes | Future[bytes]:
            try:
                return find(piece, recipe_at(piece.sr), request.scope["featstore.claim"])
            except AudioError as error:  # whose remedies name the command's options
                raise type(error)(re.sub(r"--(\w+) ?", r"?\1=", str(error))) from None

        found = await service.with_audio(request, start)
        headers = {"X-Cache": "miss" if isinstance(found, Future) else "hit", "Vary": "Accept"}
        npy = await asyncio.wrap_future(found) if isinstance(found, Future) else found
        if _wants_json(request.headers.get("accept", "")):
            return Response(await asyncio.to_thread(_as_json, npy), headers=headers, media_type=_JSON)
        return Response(npy, headers=headers, media_type=_NPY)


def serve(
    folder: str | os.PathLike[str],
    host: str,
    port: int,
    cache: str | os.PathLike[str] | None,
    cache_size: float,
    device: str,
) -> None:
    check_local(folder, "The stores to serve")
    home = Path(folder).expanduser().resolve()
    if home.suffix == ".zarr" and (home / RECORD).exists():
        raise UsageError(f"{folder} is a store. Name the folder that holds the stores, such as {home.parent}.")
    if not home.is_dir():
        raise FeatstoreError(f"{folder} is not a folder. Name the one that holds the stores, or an empty one.")
    service = Service("featstore", host, port)
    _add_features(
        service, Cache(Path(cache or home / ".featstore-cache").expanduser(), round(cache_size * 1e6)), device
    )
    service.app.include_router(stores.routes(home))
    service.app.get("/", include_in_schema=False)(lambda: RedirectResponse("docs"))
    service.run()
