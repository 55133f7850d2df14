"""Stands between the browser and an extender's admin port, as a Service does, and can change the status."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from mimetypes import guess_type

from extender.lab.client import fetch


class Relay(ThreadingHTTPServer):
    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.edit, self.answers = target, lambda status: None, threading.Event()
        self.answers.set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.answers.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.answers.wait(60)
        code, body = fetch(self.server.target, self.path)
        if self.path == "/status.json" and code == 200:
            self.server.edit(status := json.loads(body))
            body = json.dumps(status).encode()
        self.send_response(code or 502)
        self.send_header("Content-Type", guess_type(self.path)[0] or "text/html")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
