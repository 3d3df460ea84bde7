"""The routes. docs/serve.md describes them."""

import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.trustedhost import TrustedHostMiddleware

from openvmr.common.defaults import DEFAULT_THRESHOLD, DEFAULT_TOP
from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.indexing.tracks import IndexedVideo
from openvmr.search.narrowing import Narrowing
from openvmr.video.cutting import thumbnail, write_clip
from openvmr.video.files import Skipped
from openvmr.web.access import RequireToken
from openvmr.web.collection import Collection, NotReady, url_key
from openvmr.web.uploads import Uploads

LONGEST_PREVIEW = 60.0
TIMELINE_POINTS = 400
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}

api = APIRouter(prefix="/api")


def create_app(collection: Collection, token: str) -> FastAPI:
    app = FastAPI(title="OpenVMR", docs_url=None, redoc_url=None)  # Those pages load scripts from the network.
    app.state.collection, app.state.uploads = collection, Uploads()
    app.include_router(api)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    app.add_exception_handler(OpenVMRError, lambda _, error: JSONResponse({"detail": printable(error)}, 400))
    app.add_exception_handler(NotReady, lambda _, error: JSONResponse({"detail": str(error)}, 503))
    app.middleware("http")(_keep_to_this_page)
    app.add_middleware(RequireToken, token=token)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return app


async def _keep_to_this_page(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
    """Other sites open in the same browser may link here, but not call the API or embed the videos."""
    foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if foreign and request.url.path.rstrip("/") != request.scope.get("root_path", ""):
        return JSONResponse({"detail": "requests from other sites are refused"}, 403)
    response = await respond(request)
    response.headers.update(_HEADERS)
    return response


def _collection(request: Request) -> Collection:
    return request.app.state.collection


Videos = Annotated[Collection, Depends(_collection)]


def _video(videos: Videos, key: str) -> IndexedVideo:
    video = next((video for video in videos.videos() if url_key(video.video) == key), None)
    if video is None or not video.video.is_file():
        raise HTTPException(404, "no such indexed video")
    return video


OneVideo = Annotated[IndexedVideo, Depends(_video)]
Seconds = Annotated[float, Query(ge=0, allow_inf_nan=False)]
Several = Annotated[list[str], Query(default_factory=list)]


@api.get("/status")
def status(videos: Videos) -> dict[str, Any]:
    """What is indexed, and how far indexing has come."""
    indexing, progress = videos.indexing, videos.index.progress
    results = sorted(videos.index.results.copy().values(), key=lambda result: result.video)
    return {
        "indexing": indexing,
        "progress": progress.done / progress.total if progress.total else float(not indexing),
        "seconds_left": progress.seconds_left if indexing else None,
        "error": videos.error and printable(videos.error),
        "files": videos.index.total,
        "videos": [
            _named(videos, one.video) | {"duration": one.duration} for one in results if isinstance(one, IndexedVideo)
        ],
        "skipped": [
            asdict(lost) | _named(videos, lost.video)
            for one in results
            for lost in ([one] if isinstance(one, Skipped) else one.skipped)
        ],
    }


@api.get("/search")
def search(
    request: Request,
    videos: Videos,
    like: Several,
    without: Several,
    q: str = "",
    after: str | None = None,
    before: str | None = None,
    top: int = DEFAULT_TOP,
    every: Annotated[bool, Query(alias="all")] = False,
    threshold: float = DEFAULT_THRESHOLD,
    quick: bool = False,
    source: str | None = None,
) -> dict[str, Any]:
    """The answer of `openvmr find --json` over the videos indexed so far, with ids and timelines."""
    pictures = [request.app.state.uploads.like(one, videos) for one in like]
    narrowing = Narrowing.of(pictures, without, after or None, before or None, source or None)
    answer, complete = videos.find(q, None if every else top, threshold, quick, narrowing)
    body = answer.to_json() | {"undated": [_named(videos, path) for path in answer.undated]}
    for item in (*body["moments"], *body["candidates"], *body["skipped"]):
        item.update(_named(videos, Path(item["video"])))
    timelines = {
        url_key(path): {
            "duration": trace.duration,
            "scores": trace.peaks(min(len(trace.scores), TIMELINE_POINTS)).astype(float).round(3).tolist(),
        }
        for path, trace in answer.traces.items()
    }
    return body | {"complete": complete, "timelines": timelines}


@api.post("/pictures")
async def upload(request: Request) -> dict[str, str]:
    """Take the picture that is the request's body. A search can then be `like` its id."""
    return {"id": await request.app.state.uploads.add(request)}


@api.get("/videos/{key}")
def original(video: OneVideo) -> FileResponse:
    """The file itself, with range requests. Browsers tell the container from its bytes."""
    return FileResponse(video.video, media_type="video/mp4" if video.video.suffix.lower() != ".webm" else "video/webm")


@api.get("/videos/{key}/thumbnail")
def still(video: OneVideo, time: Seconds = 0.0) -> Response:
    """The frame at `time` seconds, as JPEG."""
    return Response(thumbnail(video.video, min(time, video.duration)), media_type="image/jpeg")


@api.get("/videos/{key}/preview")
def preview(video: OneVideo, start: Seconds, end: Seconds) -> Response:
    """A span as MP4, for formats that browsers cannot play."""
    end = min(end, video.duration)
    if not 0 < end - start <= LONGEST_PREVIEW:
        raise OpenVMRError(f"a preview lies within the video and lasts up to {LONGEST_PREVIEW:g} seconds")
    with tempfile.TemporaryDirectory(prefix="openvmr-") as folder:
        clip = Path(folder) / "preview.mp4"
        write_clip(video.video, start, end, clip, preview=True)
        return Response(clip.read_bytes(), media_type="video/mp4")


def _named(videos: Collection, path: Path) -> dict[str, Any]:
    return {
        "id": url_key(path),
        "video": printable(path.name if path == videos.root else path.relative_to(videos.root)),
    }
