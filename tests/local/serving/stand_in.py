"""A quick model server with OpenAI's chat route: stand_in.py NAME --port=N

Its answer tells who it is, how busy it was, and what it was sent. It does not start while ./broken exists.
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

name = sys.argv[1]
port = int(sys.argv[2].removeprefix("--port="))
in_flight = set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        known = self.path in ("/healthy", "/v1/models")
        self.reply(200 if known else 404, json.dumps({"data": [{"id": name}]}))

    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        in_flight.add(self)
        facts = {"name": name, "port": port, "in_flight": len(in_flight), "headers": dict(self.headers)}
        time.sleep(question.get("seconds", 0))
        in_flight.remove(self)
        answer = json.dumps(facts | {"choices": [{"delta": {"content": f"This is {name}."}}]})
        self.reply(200, f"data: {answer}\n\ndata: [DONE]\n\n" if question.get("stream") else answer)

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if os.path.exists("broken"):
    sys.exit("ValueError: the weights are damaged")
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
