"""The pictures that a search may be `like`: those uploaded, which are kept in memory only, and frames of videos."""

import hashlib
import io
import threading

import numpy as np
from cachetools import LRUCache
from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool

from openvmr.common.errors import OpenVMRError
from openvmr.formats.annotations.times import parse_time
from openvmr.formats.pictures import read_picture
from openvmr.search.narrowing import Like
from openvmr.web.collection import Collection, url_key

MAX_BYTES = 100_000_000
KEPT = 64  # Each takes up to 3 MB.


class Uploads:
    def __init__(self) -> None:
        self._pictures: LRUCache[str, np.ndarray] = LRUCache(KEPT)
        self._lock = threading.Lock()

    async def add(self, request: Request) -> str:
        """The id of the picture in the request's body."""
        body = io.BytesIO()
        async for chunk in request.stream():
            if body.tell() + len(chunk) > MAX_BYTES:
                raise HTTPException(413, f"the picture is too large: the limit is {MAX_BYTES:,} bytes")
            body.write(chunk)
        key = hashlib.sha256(body.getvalue()).hexdigest()[:16]
        body.seek(0)
        picture = await run_in_threadpool(read_picture, body, "the request's body")
        with self._lock:
            self._pictures[key] = picture
        return key

    def like(self, text: str, videos: Collection) -> Like:
        """From an uploaded picture's id, or from a video's id and a time as `ID@SECONDS`."""
        key, at, time = text.partition("@")
        with self._lock:
            picture = None if at else self._pictures.get(key)
        if picture is not None:
            return picture
        video = next((one.video for one in videos.videos() if at and url_key(one.video) == key), None)
        if video is None:
            raise HTTPException(404, "no such indexed video" if at else "no such picture; post it to /api/pictures")
        try:
            return video, parse_time(time)
        except ValueError as error:
            raise OpenVMRError(str(error)) from None
