"""A kubeconfig means to Slipway what it means to kubectl. Where it can, each test asks both."""

import base64
import json
import os
import sys
from pathlib import Path

import pytest
import trustme
from yarl import URL

from slipway.client.client import ApiError, connect
from slipway.client.credentials import Login
from slipway.errors import UserError
from slipway.kube.objects import Json
from tests.api.operator import write_kubeconfig
from tests.api.tunnels import Http, Socks, tunnel
from tests.harness.commands import run
from tests.harness.daemons import free_port
from tests.harness.dashboard import Dashboard

# No resolver knows this name, so only a proxy of the test's can lead there.
HIDDEN = "api.cluster.invalid"
EXEC_API = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def direct(plane):
    return {"server": plane.url, "certificate-authority": str(plane.ca_file)}


@pytest.fixture
def hidden(direct):
    return direct | {"server": f"https://{HIDDEN}:6443", "tls-server-name": URL(direct["server"]).host}


async def who_am_i(kubeconfig):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    async with connect(Login(str(kubeconfig))) as client:
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        return (await client.request("POST", path, Json, body=review))["status"]["userInfo"]


def kubectl_says(plane, kubeconfig):
    environment = os.environ | {"PATH": plane.env["PATH"], "KUBECONFIG": str(kubeconfig)}
    return json.loads(run("kubectl", "auth", "whoami", "-o=json", env=environment).stdout)["status"][
        "userInfo"
    ]


@pytest.mark.parametrize("source", ["proxy-url", "HTTPS_PROXY", "https_proxy"])
@pytest.mark.parametrize(("scheme", "protocol"), [("http", Http), ("socks5", Socks)])
async def test_the_server_is_reached_through_a_proxy(
    plane, hidden, tmp_path, monkeypatch, source, scheme, protocol
):
    with tunnel(protocol, URL(plane.url).port) as proxy:
        if source == "proxy-url":
            hidden[source] = f"{scheme}://{proxy.address}"
        else:
            monkeypatch.setenv(source, f"{scheme}://{proxy.address}")
        kubeconfig = write_kubeconfig(tmp_path / "config", hidden, {"token": plane.token})
        ours = await who_am_i(kubeconfig)
        assert proxy.asked == [HIDDEN]
        assert ours == kubectl_says(plane, kubeconfig)


@pytest.mark.parametrize(("scheme", "protocol"), [("http", Http), ("socks5", Socks)])
async def test_the_certificate_is_checked_through_a_proxy(plane, hidden, tmp_path, scheme, protocol):
    with tunnel(protocol, URL(plane.url).port) as proxy:
        cluster = hidden | {"proxy-url": f"{scheme}://{proxy.address}", "tls-server-name": "other.invalid"}
        with pytest.raises(ApiError, match="mismatch"):
            await who_am_i(write_kubeconfig(tmp_path / "config", cluster, {"token": plane.token}))


def test_the_dashboard_goes_through_a_socks_proxy_too(plane, hidden, tmp_path):
    with tunnel(Socks, URL(plane.url).port) as proxy:
        hidden["proxy-url"] = f"socks5://{proxy.address}"
        kubeconfig = write_kubeconfig(tmp_path / "config", hidden, {"token": plane.token})
        with Dashboard("--shared", f"--kubeconfig={kubeconfig}") as dashboard:
            assert dashboard.stranger.adding(Authorization=f"Bearer {plane.token}").get("/").status == 200
        assert HIDDEN in proxy.asked


async def test_a_proxy_that_fails_is_named_without_its_password(plane, hidden, tmp_path):
    with tunnel(Http, URL(plane.url).port) as proxy:
        for address in (
            f"http://sam:hunter2@{proxy.address}",
            f"socks5://sam:hunter2@127.0.0.1:{free_port()}",
        ):
            kubeconfig = write_kubeconfig(
                tmp_path / "config", hidden | {"proxy-url": address}, {"token": "a"}
            )
            with pytest.raises(ApiError, match="through the proxy") as failure:
                await who_am_i(kubeconfig)
            assert "hunter2" not in str(failure.value)


async def test_the_user_whom_the_kubeconfig_impersonates_is_the_one_who_acts(plane, direct, tmp_path):
    extra = {"example.com/Project": ["a", "b"]}
    user = {"token": plane.token, "as": "sam", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    kubeconfig = write_kubeconfig(tmp_path / "config", direct, user)
    ours = await who_am_i(kubeconfig)
    assert ours["username"] == "sam"
    assert ours == kubectl_says(plane, kubeconfig)
    # The shared dashboard adds its callers' tokens to these.
    assert (await Login(str(kubeconfig), anonymous=True).load()).impersonation == ()
    with pytest.raises(UserError, match="no `as`"):
        await who_am_i(write_kubeconfig(kubeconfig, direct, {"token": plane.token, "as-groups": ["a"]}))


async def test_empty_files_among_several_are_passed_over(plane, direct, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "remark").write_text("# Nothing yet.\n")
    real = write_kubeconfig(tmp_path / "config", direct, {"token": plane.token})
    paths = os.pathsep.join(map(str, [tmp_path / "empty", real, tmp_path / "remark", os.devnull]))
    assert await who_am_i(paths) == kubectl_says(plane, paths)
    with pytest.raises(UserError, match="is empty"):
        await who_am_i(tmp_path / "empty")


def with_plugin(folder: Path, cluster, status, **fields):
    """A kubeconfig whose plugin lies beside it, speaks to the user, and writes down what it was told."""
    reply = json.dumps({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status})
    (folder / "bin").mkdir()
    (program := folder / "bin/login").write_text(
        f"#!{sys.executable}\n"
        "import os, sys\n"
        "print('Enter the code', os.environ['CODE'], file=sys.stderr)\n"
        "open(sys.argv[1], 'w').write(os.environ['KUBERNETES_EXEC_INFO'])\n"
        f"print({reply!r})\n"
    )
    program.chmod(0o755)
    plugin = {
        "apiVersion": EXEC_API,
        "command": "./bin/login",
        "args": [str(folder / "told")],
        "env": [{"name": "CODE", "value": "WXYZ"}],
        "interactiveMode": "IfAvailable",
    }
    return write_kubeconfig(folder / "config", cluster, {"exec": plugin | fields})


@pytest.mark.parametrize("provided", [True, False])
async def test_a_plugin_is_found_heard_and_told_what_kubectl_tells_it(
    plane, direct, tmp_path, capfd, provided
):
    direct["extensions"] = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    kubeconfig = with_plugin(tmp_path, direct, {"token": plane.token}, provideClusterInfo=provided)
    ours = await who_am_i(kubeconfig)
    told = json.loads((tmp_path / "told").read_text())
    assert "Enter the code WXYZ" in capfd.readouterr().err
    assert ours == kubectl_says(plane, kubeconfig)
    assert told == json.loads((tmp_path / "told").read_text())
    if provided:
        assert (
            base64.b64decode(told["spec"]["cluster"]["certificate-authority-data"])
            == plane.ca_file.read_bytes()
        )


async def test_a_plugins_certificate_is_loaded_and_renewed_when_it_expires(direct, tmp_path):
    issued = trustme.CA().issue_cert("sam")
    status = {
        "clientCertificateData": issued.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": issued.private_key_pem.bytes().decode(),
        "expirationTimestamp": "2001-01-01T00:00:00Z",
    }
    kubeconfig = with_plugin(tmp_path, direct, status)
    assert (await Login(str(kubeconfig)).load()).good_for < 60
    (tmp_path / "other").mkdir()
    status["clientKeyData"] = trustme.CA().issue_cert("sam").private_key_pem.bytes().decode()
    with pytest.raises(UserError, match="KEY_VALUES_MISMATCH"):
        await Login(str(with_plugin(tmp_path / "other", direct, status))).load()


PLUGIN_FAULTS = {
    "missing": (
        {"command": "no-such-login", "installHint": "Get it with\n  brew install login"},
        "brew install",
    ),
    "failing": ({"command": "false"}, "exited with 1"),
    "silent": ({"command": "true"}, "printed no ExecCredential"),
    "of another version": ({"apiVersion": f"{EXEC_API}beta1"}, "but the kubeconfig says"),
    "with no terminal": ({"interactiveMode": "Always"}, "terminal"),
}


@pytest.mark.parametrize(("fields", "words"), PLUGIN_FAULTS.values(), ids=PLUGIN_FAULTS)
async def test_a_plugin_that_gives_nothing_says_why(direct, tmp_path, fields, words):
    with pytest.raises(UserError, match=words):
        await who_am_i(with_plugin(tmp_path, direct, {"token": "a"}, **fields))
