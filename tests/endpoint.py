"""A scripted model behind a real OpenAI-compatible HTTP server on loopback."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scripted import Call, Reply


@dataclass
class Raw:
    """Any HTTP response, in place of a completion."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


def error(status, message, **headers):
    return Raw(status, {"error": {"message": message}}, {name.replace("_", "-"): v for name, v in headers.items()})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(raw)
        if self.server.records:
            self.server.requests.append(raw)
            self.server.last = (self.path, self.headers, body)
        call = Call(body.get("messages"), bool(body.get("logprobs")), body.get("temperature"))
        reply = self.server.script(call)
        reply = Reply(reply) if isinstance(reply, str) else reply
        reply = reply if isinstance(reply, Raw) else Raw(200, reply.as_completion(call))
        payload = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(payload),
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


class Endpoint(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, script, records=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.records, self.requests = script, records, []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--model", "openai/scripted", "--api-base", self.url]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        pass  # clients that time out or are killed hang up

    def close(self):
        self.shutdown()
        self.server_close()
