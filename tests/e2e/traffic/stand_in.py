"""A model server that speaks OpenAI's chat protocol, and writes down every request that reaches it.

It runs in a pod. Its answer is its version, once for each token that was asked for.
"""

import argparse
import asyncio
import json
import os
import socket

from aiohttp import web

SECONDS_PER_TOKEN = 0.05
# Traefik cuts a stream that begins before it has made its last read of the request's body, with or without a
# gateway behind it (golang/go#40747). On a busy machine that can take tens of milliseconds.
SECONDS_BEFORE_A_STREAM = 0.3

parser = argparse.ArgumentParser()
parser.add_argument("--host", default="0.0.0.0")
parser.add_argument("--version", required=True)
parser.add_argument("--journal", required=True)
options, _ = parser.parse_known_args()
# Appending keeps each line whole, however many pods write, and a killed pod loses none.
journal = os.open(options.journal, os.O_WRONLY | os.O_APPEND)


@web.middleware
async def write_down(request, handler):
    if request.path != "/healthy":
        headers = {name.lower(): request.headers.getall(name) for name in request.headers}
        entry = {"pod": socket.gethostname(), "path": request.raw_path, "headers": headers}
        os.write(journal, json.dumps(entry).encode() + b"\n")
    return await handler(request)


async def chat(request):
    question = await request.json()
    words = [f"{options.version} "] * question["max_tokens"]
    common = {"id": "stand-in", "created": 0, "model": question["model"]}
    if not question.get("stream"):
        message = {"role": "assistant", "content": "".join(words)}
        choice = {"index": 0, "message": message, "finish_reason": "length"}
        return web.json_response(common | {"object": "chat.completion", "choices": [choice]})

    await asyncio.sleep(SECONDS_BEFORE_A_STREAM)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for word in words:
        choice = {"index": 0, "delta": {"content": word}}
        chunk = common | {"object": "chat.completion.chunk", "choices": [choice]}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await asyncio.sleep(SECONDS_PER_TOKEN)
    await response.write(b"data: [DONE]\n\n")
    return response


async def models(_):
    return web.json_response({"data": [{"id": "chat"}]})


async def healthy(_):
    return web.Response(text="in good health")


app = web.Application(middlewares=[write_down])
app.add_routes(
    [web.post("/v1/chat/completions", chat), web.get("/v1/models", models), web.get("/healthy", healthy)]
)
web.run_app(app, host=options.host, port=8080, access_log=None, handler_cancellation=True)
