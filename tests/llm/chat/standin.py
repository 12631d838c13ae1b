"""A chat endpoint on loopback, whose replies and faults a test scripts."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SOON = {"retry-after-ms": "1"}


def completion(content, finish="stop", tokens=3, prompt_tokens=7, **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}
    return 200, {"choices": [choice], "usage": usage, **fields}, {}


def fault(status, message, headers=SOON, **fields):
    return status, {"error": {"message": message, **fields}}, headers


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(body)
        self.server.keys.append(self.headers["Authorization"])
        self.server.headers.append(str(self.headers))
        response = self.server.respond(body)
        if response is None:
            return  # hangs up
        status, content, headers = completion(response) if isinstance(response, str) else response
        raw = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(raw),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(raw)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(respond):
    """`respond` maps a request's body to a text, to (status, body, headers), or to None to hang up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.respond, server.seen, server.keys, server.headers = respond, [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
