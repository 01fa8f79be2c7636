"""Requests that a protected model behind a gateway must answer in the same way, on a cluster and locally.

The model streams OpenAI's chat completions, and has no other route but `/healthy`.
"""

import json
import urllib.error
import urllib.request
from typing import NamedTuple

CHAT = "/v1/chat/completions"
QUESTION = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
BEARER = {"Authorization": "Bearer TOKEN"}


class Row(NamedTuple):
    """In a header, TOKEN stands for one that is allowed."""

    status: int
    # Is in the answer's body.
    text: str
    headers: dict[str, str]
    path: str = CHAT
    body: dict | None = QUESTION


ROWS = {
    "a token": Row(200, '"choices"', BEARER),
    "a token, through the API server's proxy": Row(200, '"choices"', {"X-Slipway-Token": "TOKEN"}),
    "a scheme in lower case": Row(200, '"choices"', {"Authorization": "bearer TOKEN"}),
    "a stream": Row(200, "data: [DONE]", BEARER, body=QUESTION | {"stream": True}),
    "no token": Row(401, "needs a token", {}),
    "an empty token": Row(401, "needs a token", {"Authorization": "Bearer "}),
    "another scheme": Row(401, "needs a token", {"Authorization": "Basic TOKEN"}),
    "a wrong token": Row(401, "not valid", {"Authorization": "Bearer TOKENx"}),
    "a token that is not UTF-8": Row(400, "not UTF-8", {"Authorization": "Bearer é"}),
    "no token, at a path that the model lacks": Row(401, "needs a token", {}, "/absent", None),
    "no token, at the path of its probe": Row(401, "needs a token", {}, "/healthy", None),
    "a path that the model lacks": Row(404, "", BEARER, "/absent", None),
    "a revision that does not exist": Row(404, "no revision", BEARER | {"X-Slipway-Revision": "absent"}),
}


def check_requests(url: str, token: str) -> None:
    answers = {name: _send(url, token, row) for name, row in ROWS.items()}
    statuses = {name: status for name, (status, _) in answers.items()}
    assert statuses == {name: row.status for name, row in ROWS.items()}, answers
    assert {name: body for name, (_, body) in answers.items() if ROWS[name].text not in body} == {}
    assert not any(token in body for _, body in answers.values())


def _send(url: str, token: str, row: Row) -> tuple[int, str]:
    headers = {name: value.replace("TOKEN", token) for name, value in row.headers.items()}
    data = json.dumps(row.body).encode() if row.body else None
    try:
        response = urllib.request.urlopen(urllib.request.Request(url + row.path, data, headers), timeout=120)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()
