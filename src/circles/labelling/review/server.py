"""Serves a review to the one person who has its address.

Other users of the machine can reach a loopback port, and so can any web site that the person visits. So every request
needs the token. It travels in the address, because a browser would send a cookie to every other port of this host too.
"""

import logging
import secrets
import socket
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flask
import msgspec
import waitress
from werkzeug.exceptions import Forbidden, HTTPException, NotFound

from circles import limits
from circles.errors import CirclesError, describe_os_error
from circles.images.decoding import encode
from circles.labelling.review.review import Conflict, Review
from circles.labelling.review.screens import DecideRequest, ShowRequest, UndoRequest

LOOPBACK = "127.0.0.1"
HOSTS = [LOOPBACK, "localhost"]  # on any port, since an SSH tunnel may begin at another
SIDES = {"small": 400, "large": 1400, "full": 16_000}  # a picture's longer side, at most
MOST_BYTES = 2**24  # of a request
HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Server:
    """It takes the port at once, so that a port in use is reported before any image is embedded."""

    def __init__(self, port: int) -> None:
        if not 0 <= port < 2**16:
            raise CirclesError(f"--port is from 0 to 65535, not {port}.")
        try:
            self._socket = socket.create_server((LOOPBACK, port))
        except OSError as error:
            cause = describe_os_error(error)
            raise CirclesError(f"Port {port} can't be used: {cause} Give another --port, or none.") from None
        self.port, self._token = self._socket.getsockname()[1], secrets.token_urlsafe(24)
        self.address = f"http://{LOOPBACK}:{self.port}/?token={self._token}"

    def serve(self, review: Review) -> None:
        """Returns at a `KeyboardInterrupt`."""
        app = application(review, self._token)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a grid's images always queue up
        waitress.create_server(app, sockets=[self._socket], threads=6, max_request_body_size=MOST_BYTES).run()

    def close(self) -> None:
        self._socket.close()


def application(review: Review, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None, template_folder="page")
    app.config["TRUSTED_HOSTS"] = HOSTS
    request = flask.request

    @app.before_request
    def guard() -> None:
        if request.origin not in (None, f"http://{request.host}"):
            raise Forbidden("Requests from other sites are refused.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            raise Forbidden("Open the whole address that circles printed. Each start of circles has a new one.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"problem": error.description}, error.code or 500

    @app.errorhandler(CirclesError)
    @app.errorhandler(msgspec.DecodeError)
    def mistaken(error: Exception) -> tuple[dict[str, Any], int]:
        return {"problem": str(error)}, 409 if isinstance(error, Conflict) else 400

    @app.errorhandler(OSError)
    def failed(error: OSError) -> tuple[dict[str, Any], int]:
        return {"problem": f"That step was not saved: {describe_os_error(error)}"}, 500

    @app.get("/")
    def page() -> tuple[str, dict[str, str]]:
        about = {
            name: getattr(review, name) for name in ("title", "accept", "reject", "rejected", "has_classes", "output")
        }
        about["views"] = [{"name": name, "title": title} for name, title in review.views.items()]
        nonce = secrets.token_urlsafe(16)
        policy = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src 'self' data:; "
            "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        )
        html = flask.render_template("page.html", about=about, nonce=nonce, longest=limits.TEXT_CHARACTERS)
        return html, {"Content-Security-Policy": policy}

    @app.get("/pictures/<size>/<key>")
    def picture(size: str, key: str) -> tuple[bytes, dict[str, str]]:
        """No request names a file. The pixels are encoded anew, so a browser shows what the encoder saw."""
        if size not in SIDES or key not in review.pictures:
            raise NotFound("There is no such image in this review.")
        image = replace(review.pictures[key], max_side=SIDES[size]).reduced(SIDES[size]).load()
        headers = {"Content-Type": "image/jpeg", "Cache-Control": "private, max-age=3600"}
        return encode(image, "JPEG", quality=95 if size == "full" else 88, subsampling=0), headers

    def action(name: str, kind: type, run: Callable[[Any], dict[str, Any]], lock: threading.Lock = review.lock) -> None:
        def respond() -> dict[str, Any]:
            content: Any = msgspec.json.decode(request.get_data(), type=kind)
            with lock:
                return run(content)

        app.add_url_rule(f"/{name}", name, respond, methods=["POST"])

    action("show", ShowRequest, review.show)
    action("decide", DecideRequest, lambda sent: review.decide(sent.decisions))
    action("undo", UndoRequest, lambda sent: review.undo(sent.entry))
    action("progress", dict, lambda sent: review.progress(), lock=threading.Lock())
    action("write", dict, lambda sent: {"text": review.write()[0]})
    return app
