"""The shared dashboard behind oauth2-proxy, with dex as the provider that the API server trusts too."""

import json
import os
import secrets
from pathlib import Path

import pytest
import trustme
from playwright.sync_api import expect

from tests.api.team import Team
from tests.builders import job, role
from tests.harness import UnavailableError
from tests.harness.control_plane import ControlPlane
from tests.harness.daemons import Daemons, free_port
from tests.harness.dashboard import Dashboard, follow, next_page, tab
from tests.harness.oauth2_proxy import oauth2_proxy_program
from tests.harness.object_stores import accepts_connections
from tests.peers.installed import install

pytestmark = pytest.mark.slow

CLIENT = "slipway-dashboard"
PASSWORD = "password"
# bcrypt of PASSWORD.
PASSWORD_HASH = "$2b$10$qeW/YUe1gh/eNCE87vs/HeZ7prGCJFMkC7PzdOJgDBPc.ME5PBHfO"


class PlaneWithIssuer(ControlPlane):
    """An API server that accepts the ID tokens of one provider."""

    def __init__(self, issuer: str, authority: Path) -> None:
        super().__init__()
        self._oidc = [f"--oidc-issuer-url={issuer}", f"--oidc-ca-file={authority}"]

    def _apiserver_address_flags(self) -> list[str]:
        claims = [f"--oidc-client-id={CLIENT}", "--oidc-username-claim=email"]
        return [*super()._apiserver_address_flags(), *self._oidc, *claims]


@pytest.fixture
def oauth2_proxy():
    return oauth2_proxy_program()


@pytest.fixture
def behind_proxy(oauth2_proxy):
    """The cluster, and the address at which users open its dashboard."""
    dex = os.environ.get("SLIPWAY_DEX")
    if not dex:
        raise UnavailableError("set SLIPWAY_DEX to dex's program")
    dex_port = free_port()
    proxy_port = free_port()
    issuer = f"https://127.0.0.1:{dex_port}"
    address = f"https://localhost:{proxy_port}"
    secret = secrets.token_hex(16)
    with Daemons() as daemons:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(daemons.folder / "ca.pem")
        certificate = authority.issue_cert("127.0.0.1", "localhost")
        certificate.private_key_and_cert_chain_pem.write_to_path(daemons.folder / "server.pem")
        settings = {
            "issuer": issuer,
            "storage": {"type": "memory"},
            "web": {"https": f"127.0.0.1:{dex_port}", "tlsCert": "server.pem", "tlsKey": "server.pem"},
            "oauth2": {"skipApprovalScreen": True},
            "staticClients": [
                {
                    "id": CLIENT,
                    "name": CLIENT,
                    "secret": secret,
                    "redirectURIs": [f"{address}/oauth2/callback"],
                }
            ],
            "enablePasswordDB": True,
            "staticPasswords": [
                {"email": f"{name}@example.com", "hash": PASSWORD_HASH, "username": name, "userID": name}
                for name in ("ada", "bob")
            ],
        }
        (daemons.folder / "dex.json").write_text(json.dumps(settings))
        daemons.start("dex", dex, "serve", "dex.json")
        daemons.wait_until(lambda: accepts_connections("127.0.0.1", dex_port), "dex")
        with (
            PlaneWithIssuer(issuer, daemons.folder / "ca.pem") as plane,
            Dashboard("--shared", env=plane.env) as dashboard,
        ):
            install(plane)
            daemons.start(
                "oauth2-proxy",
                oauth2_proxy,
                # As in docs/dashboard.md.
                "--provider=oidc",
                f"--oidc-issuer-url={issuer}",
                f"--client-id={CLIENT}",
                "--email-domain=example.com",
                f"--upstream={dashboard.url}",
                "--pass-authorization-header",
                "--skip-provider-button",
                "--prompt=login",
                # This machine's addresses, certificates and secrets.
                f"--client-secret={secret}",
                f"--cookie-secret={secrets.token_hex(16)}",
                f"--redirect-url={address}/oauth2/callback",
                f"--https-address=127.0.0.1:{proxy_port}",
                "--http-address=",
                "--tls-cert-file=server.pem",
                "--tls-key-file=server.pem",
                "--provider-ca-file=ca.pem",
            )
            daemons.wait_until(lambda: accepts_connections("127.0.0.1", proxy_port), "oauth2-proxy")
            yield plane, address


def sign_in(page, url, name):
    page.goto(url)
    page.locator("[name=login]").fill(f"{name}@example.com")
    page.locator("[name=password]").fill(PASSWORD)
    with next_page(page):
        page.locator("#submit-login").click()
    assert page.url.rstrip("/") == url, page.inner_text("body")


def test_each_user_acts_with_their_own_rights_and_is_told_when_their_login_ends(behind_proxy, browser):
    plane, address = behind_proxy
    team = Team(plane, "default")
    for name, rights in (("ada", "edit"), ("bob", "view")):
        team.kubectl("create", "rolebinding", name, f"--clusterrole={rights}", f"--user={name}@example.com")

    with tab(browser, ignore_https_errors=True) as ada, tab(browser, ignore_https_errors=True) as bob:
        sign_in(bob, address, "bob")
        expect(bob.locator(".who")).to_contain_text("bob@example.com")
        expect(bob.get_by_role("link", name="Submit YAML")).to_have_count(0)

        sign_in(ada, f"{address}/submit", "ada")
        expect(ada.locator(".who")).to_contain_text("ada@example.com")
        ada.get_by_label("YAML").fill(json.dumps(job(Master=role())))
        expect(ada.locator("#verdict")).to_have_text("Valid")
        with next_page(ada):
            ada.get_by_role("button", name="Submit").click()
        expect(ada.get_by_role("button", name="Suspend")).to_be_visible()
        assert team.all("pytorchjobs").keys() == {"job"}
        # The log is a stream that stays open, so its first line shows that the proxy holds nothing back.
        first_line = """async url => {
            const { value } = await (await fetch(url)).body.getReader().read();
            return new TextDecoder().decode(value).split("\\n")[0];
        }"""
        assert "lines" in json.loads(ada.evaluate(first_line, f"{ada.url}/log"))

        # Bob's list has followed, with no reload.
        with next_page(bob):
            bob.get_by_role("link", name="job", exact=True).click()
        expect(bob.locator("#why")).to_be_visible()
        expect(bob.get_by_role("button", name="Suspend")).to_have_count(0)
        follow(bob, "Connections")
        expect(bob.locator("main")).to_contain_text("you may not list those")

        ada.context.clear_cookies()
        expect(ada.locator("#banner")).to_contain_text("Your login has expired; reload the page")
        # A refresh that began a login would have left a cookie.
        assert ada.context.cookies() == []
        sign_in(ada, ada.url, "ada")
        expect(ada.get_by_role("button", name="Suspend")).to_be_visible()
