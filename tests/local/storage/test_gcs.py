"""The real client against stand-ins for Google's token services and for one object of a bucket."""

import gzip
import json
from urllib.parse import parse_qs

import pytest

from tests.harness.archives import files_in
from tests.harness.web_server import CannedReply

STORED = {"Last-Modified": "Mon, 05 Jan 2026 10:00:00 GMT"}


def external_account(web, folder, **fields):
    (folder / "token").write_text("the pod's token\n")
    account = {
        "type": "external_account",
        "audience": "//iam.example/pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{web.url}/exchange",
        "credential_source": {"file": str(folder / "token")},
    }
    (folder / "account.json").write_text(json.dumps(account | fields))
    return {"GOOGLE_BASE_URL": web.url, "GOOGLE_APPLICATION_CREDENTIALS": folder / "account.json"}


@pytest.mark.parametrize("impersonates", [False, True])
def test_an_external_account_trades_the_pods_token_for_googles(fetch, web, tmp_path, impersonates):
    web.serve("/exchange", b'{"access_token": "federated", "expires_in": 3600}')
    acting = web.serve("/act", b'{"accessToken": "acting", "expireTime": "2100-01-01T00:00:00Z"}')
    web.serve("/models/weights", CannedReply(b"m", headers=STORED))
    fields = {"service_account_impersonation_url": acting} if impersonates else {}

    fetch.succeeds("gs://models/weights", env=external_account(web, tmp_path, **fields))

    assert files_in(fetch.dest) == {"weights": b"m"}
    assert parse_qs(web.requests[0].body.decode())["subject_token"] == ["the pod's token"]
    assert web.requests[1].headers["Authorization"] == "Bearer federated"
    assert web.requests[-1].headers["Authorization"] == (
        "Bearer acting" if impersonates else "Bearer federated"
    )


def test_an_external_account_that_cannot_be_used_says_why(fetch, web, tmp_path):
    web.serve("/exchange", CannedReply(status=400))
    refused = external_account(web, tmp_path)
    assert "granted no token (HTTP 400)" in fetch.fails("gs://models/weights", env=refused)
    by_url = external_account(web, tmp_path, credential_source={"url": f"{web.url}/token"})
    assert "set credential_source.file" in fetch.fails("gs://models/weights", env=by_url)


def test_an_object_that_is_stored_gzipped_arrives_unpacked(fetch, web):
    def as_google_does(request):
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return CannedReply(
                gzip.compress(b"plain", mtime=0), headers=STORED | {"Content-Encoding": "gzip"}
            )
        return CannedReply(b"plain", headers=STORED, ranges=False)

    web.serve("/models/vocabulary", as_google_does)
    fetch.succeeds("gs://models/vocabulary", env={"GOOGLE_BASE_URL": web.url})
    assert files_in(fetch.dest) == {"vocabulary": b"plain"}
