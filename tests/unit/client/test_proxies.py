import pytest

from slipway.client.proxies import choose_proxy

CASES = {
    "no exception": ("https://api.example.com", "", True),
    "loopback": ("https://127.0.0.1:6443", "", False),
    "localhost": ("https://localhost:6443", "", False),
    "everything": ("https://api.example.com", "*", False),
    "a domain covers itself": ("https://example.com", "other, Example.com", False),
    "a domain covers its hosts": ("https://api.example.com", "example.com", False),
    "a leading dot covers hosts": ("https://api.example.com", "*.example.com", False),
    "a leading dot covers only hosts": ("https://example.com", ".example.com", True),
    "a mere suffix": ("https://badexample.com", "example.com", True),
    "the same port": ("https://api.example.com:6443", "example.com:6443", False),
    "another port": ("https://api.example.com", "example.com:6443", True),
    "an address": ("https://192.0.2.1", "192.0.2.1", False),
    "a range": ("https://192.0.2.1:6443", "example.com,192.0.2.0/24", False),
    "another range": ("https://192.0.2.1", "198.51.100.0/24", True),
    "an IPv6 range": ("https://[2001:db8::1]", "2001:db8::/32", False),
    "an IPv6 address and port": ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
    "plain HTTP has its own variable": ("http://api.example.com", "", False),
}


@pytest.mark.parametrize(("server", "no_proxy", "proxied"), CASES.values(), ids=CASES)
def test_the_environment_chooses_the_proxy(server, no_proxy, proxied):
    proxy = choose_proxy(server, "", {"HTTPS_PROXY": "proxy:3128", "no_proxy": no_proxy})
    assert str(proxy) == ("http://proxy:3128" if proxied else "None")


def test_the_kubeconfigs_proxy_wins_over_the_environment():
    environment = {"HTTPS_PROXY": "proxy:3128", "NO_PROXY": "*"}
    assert str(choose_proxy("https://localhost", "socks5://own:1080", environment)) == "socks5://own:1080"
