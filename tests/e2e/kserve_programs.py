"""Programs on the unmodified `kserve` and `cloudevents` packages. The variable ROLE chooses one.

They run in a pod, and no test imports this file.
"""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cloudevents.http import from_http


class Sink(BaseHTTPRequestHandler):
    """Keeps what `cloudevents` reads from each POST, and lists all that for a GET."""

    events = []  # noqa: RUF012

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        event = from_http(dict(self.headers), body)
        self.events.append({**event.get_attributes(), "data": event.data})
        self.answer(b"")

    def do_GET(self):
        self.answer(json.dumps(self.events).encode())

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def serve_model(role):
    import kserve

    class Predictor(kserve.Model):
        def predict(self, payload, headers=None):
            return {"predictions": [2 * first + 3 * second for first, second in payload["instances"]]}

    class Transformer(kserve.Model):
        def preprocess(self, payload, headers=None):
            return {"instances": [[int(word) for word in text.split()] for text in payload["instances"]]}

    class Explainer(kserve.Model):
        async def explain(self, payload, headers=None):
            """Say how much the prediction falls without each feature."""
            ((first, second),) = payload["instances"]
            answer = await self.predict({"instances": [[first, second], [0, second], [first, 0]]}, headers)
            whole, *without = answer["predictions"]
            return {"explanations": [whole - each for each in without]}

    models = {"predictor": Predictor, "transformer": Transformer, "explainer": Explainer}
    arguments, _ = kserve.model_server.parser.parse_known_args()
    model = models[role](arguments.model_name)
    model.ready = True
    kserve.ModelServer(enable_grpc=False).start([model])


if os.environ["ROLE"] == "sink":
    ThreadingHTTPServer(("", 8080), Sink).serve_forever()
else:
    serve_model(os.environ["ROLE"])
