import pytest

from slipway.cli.arguments import build_parser


@pytest.mark.parametrize("command", [["operator"], ["render", "model.yaml"]])
@pytest.mark.parametrize("domain", ["https://m.test", "M.Test", "*.m.test", ".m.test", "m.test."])
def test_a_domain_that_no_route_could_have_is_refused_at_the_start(command, domain, capsys):
    with pytest.raises(SystemExit) as refusal:
        build_parser().parse_args([*command, f"--ingress-domain={domain}"])
    assert refusal.value.code == 2
    assert "write a DNS name" in capsys.readouterr().err
