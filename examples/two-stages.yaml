# One model over two pods. The leader takes the requests and computes the first stage, and the worker the second.
# Like a real pipeline, they connect only once: kill either, and both are replaced. It needs only Python.
#
#   slipway run examples/two-stages.yaml
#   curl URL/20        # with the URL that it prints; answers 41
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata:
  name: two-stages
spec:
  storageInitializer: {enabled: false}
  parallelism: {pipeline: 2}
  template:
    containers:
      - name: main
        image: python:3.11-slim
        command: [python, -u, /program/stage.py, --host=0.0.0.0, --http-port=8000, --peer-port=29500]
        ports: [{containerPort: 8000}, {name: peer, containerPort: 29500}]
        securityContext: {runAsUser: 1000}
        volumeMounts: [{name: program, mountPath: /program}]
    volumes: [{name: program, configMap: {name: two-stages}}]
  worker:
    containers:
      - name: main
        image: python:3.11-slim
        command: [python, -u, /program/stage.py, --peer-port=29500]
        securityContext: {runAsUser: 1000}
        volumeMounts: [{name: program, mountPath: /program}]
    volumes: [{name: program, configMap: {name: two-stages}}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: two-stages
data:
  stage.py: |
    import argparse
    import http.server
    import os
    import signal
    import socket
    import sys
    import time

    parser = argparse.ArgumentParser()
    parser.add_argument("--host")
    parser.add_argument("--http-port", type=int)
    parser.add_argument("--peer-port", type=int)
    flags = parser.parse_args()
    # A container's first process would ignore SIGTERM, and keep its successor waiting.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())


    def lead():
        worker = socket.create_server((flags.host, flags.peer_port)).accept()[0].makefile("rw")

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                answer = "ok\n"
                if self.path[1:].isdecimal():
                    print(2 * int(self.path[1:]), file=worker, flush=True)
                    answer = worker.readline()
                self.send_response(200 if answer else 502)
                self.end_headers()
                self.wfile.write(answer.encode())

        http.server.HTTPServer((flags.host, flags.http_port), Handler).serve_forever()


    def work():
        address = (os.environ["LWS_LEADER_ADDRESS"], flags.peer_port)
        while True:
            try:
                leader = socket.create_connection(address).makefile("rw")
                break
            except OSError:
                time.sleep(0.2)
        print(f"pod {os.environ['LWS_WORKER_INDEX']} of {os.environ['LWS_GROUP_SIZE']} has joined")
        while line := leader.readline():
            print(int(line) + 1, file=leader, flush=True)


    if os.environ["LWS_WORKER_INDEX"] == "0":
        lead()
    else:
        work()
