"""Local HTTP servers for tests."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fakes import reply_to


@contextmanager
def serve(respond):
    """`respond(path, headers, body)` gives (status, headers, bytes), or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if response := respond(self.path, self.headers, body):
                status, headers, content = response
                with suppress(ConnectionError):
                    self.send_response(status)
                    for name, value in ({"Content-Length": len(content)} | headers).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def completion(text):
    choice = {"message": {"content": text}, "finish_reason": "stop"}
    return 200, {}, json.dumps({"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}).encode()


def fake_completion(body):
    request = json.loads(body)
    parts = request["messages"][0]["content"]
    text, images = "".join(part.get("text", "") for part in parts), str([part.get("image_url") for part in parts])
    return completion(reply_to(text, images, request.get("structured_outputs", {}).get("choice", ())))
