"""A vendor's service on loopback, which scores a picture by how red it is."""

import io
import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image
from scipy import special


def red_level(image):
    return np.asarray(image)[..., 0].mean() / 255


def probability(image, gain=10):
    """What `support.Reader(gain)` gives."""
    return float(special.expit(gain * (red_level(image) - 0.5)))


class Service(ThreadingHTTPServer):
    """`refuses(image, tries)` says whether to fail a request, given how often it has come."""

    def __init__(self, refuses):
        super().__init__(("127.0.0.1", 0), Handler)
        self.refuses, self.requests = refuses, Counter()
        self.url = f"http://127.0.0.1:{self.server_port}/score"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        image = Image.open(io.BytesIO(body))
        self.server.requests[body] += 1
        refused = self.server.refuses(image, self.server.requests[body])
        answer = b"" if refused else json.dumps({"score": probability(image)}).encode()
        self.send_response(503 if refused else 200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *args):
        pass


@contextmanager
def serving(refuses=lambda image, tries: False):
    with Service(refuses) as service:
        thread = threading.Thread(target=service.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield service
        finally:
            service.shutdown()
            thread.join()
