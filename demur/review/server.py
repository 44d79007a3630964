"""The page and its routes. It holds users' text, so it serves only this machine, and only with the token."""

import base64
import hashlib
import secrets
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field

from demur.errors import InputError
from demur.files import trouble_with
from demur.review.button import Button
from demur.review.desk import Desk

LOOPBACK = "127.0.0.1"


class Call(BaseModel):
    tab: Annotated[str, Field(min_length=1, max_length=64)]
    key: str = ""
    answers: dict[str, str] | None = None


def make_app(desk: Desk, token: str, port: int) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    button, (page, policy) = Button(desk.source.action, desk.source.command()), _page()
    hosts = {f"{LOOPBACK}:{port}", f"localhost:{port}"}

    @app.middleware("http")
    async def guard(request: Request, serve: Callable[[Request], Awaitable[Response]]) -> Response:
        host = request.headers.get("host")
        given = request.query_params.get("token") if request.method == "GET" else request.headers.get("x-token")
        if host not in hosts or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return JSONResponse({"error": "This page serves only its own address."}, 403)
        if not secrets.compare_digest((given or "").encode(), token.encode()):
            return JSONResponse(
                {"error": "Open the whole address that `demur review` printed. It changes at each start."}, 403
            )
        response = await serve(request)
        response.headers.update({"Cache-Control": "no-store", "Referrer-Policy": "same-origin"})
        response.headers.update({"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"})
        return response

    def after(call: Call, change: Callable[[], object]) -> dict[str, Any]:
        trouble = None
        try:
            change()
        except InputError as error:
            trouble = str(error)
        except OSError as error:
            trouble = f"The label is not saved. {trouble_with(error).partition('. ')[0]}."
        names = {"name": desk.source.name, "out": str(desk.store.path)}
        return desk.view(call.tab) | names | {"button": button.view(), "error": trouble}

    @app.get("/")
    def open_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.post("/view")
    def view(call: Call) -> dict[str, Any]:
        return after(call, lambda: None)

    @app.post("/label")
    def label(call: Call) -> dict[str, Any]:
        return after(call, lambda: desk.label(call.tab, call.key, call.answers))

    @app.post("/undo")
    def undo(call: Call) -> dict[str, Any]:
        return after(call, lambda: desk.undo(call.tab))

    @app.post("/write")
    def write(call: Call) -> dict[str, Any]:
        return after(call, button.press)

    @app.post("/leave")
    def leave(call: Call) -> None:
        desk.leave(call.tab)

    return app


def serve(desk: Desk, port: int, announce: Callable[[str], None]) -> None:
    """Until it is interrupted. Port 0 is any that is free."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(f"Cannot listen on --port {port}: {error.strerror}.") from None
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    sys.setswitchinterval(0.001)  # a request must not wait behind the learning
    server = uvicorn.Server(uvicorn.Config(make_app(desk, token, port), log_level="warning"))
    announce(f"http://{LOOPBACK}:{port}/?token={token}")
    with listener, suppress(KeyboardInterrupt):
        server.run([listener])


def _page() -> tuple[str, str]:
    """One file, and a policy under which nothing but its own style and script can load or run."""
    html, css, script = (Path(__file__).with_name(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(part.encode()).digest()).decode() for part in (css, script)
    )
    allowed = f"style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; connect-src 'self'; img-src data:"
    page = html.replace("<style></style>", f"<style>{css}</style>").replace(
        "<script></script>", f"<script>{script}</script>"
    )
    return page, f"default-src 'none'; {allowed}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
