"""Probes a port from inside its container, where this machine has no route to the container's network."""

from slipway.kube.objects import Json
from slipway.local.ports import LOOPBACK
from slipway.local.probes import url_of

# The exit code of a probe whose image has none of the programs that it could use.
NO_CLIENT = 127

# The kernel lists each socket's port and state in hexadecimal, and 0A means that it listens.
_LISTENS = """
for table in /proc/net/tcp /proc/net/tcp6; do
  [ -e $table ] || continue
  while read -r _ address _ state _; do
    [ "${address#*:} $state" = "$1 0A" ] && exit 0
  done < $table
done
exit 1
"""
_GET_IN_PYTHON = """
import http.client, ssl, sys, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
if url.scheme == "https":
    connection = http.client.HTTPSConnection(url.netloc, context=ssl._create_unverified_context())
else:
    connection = http.client.HTTPConnection(url.netloc)
connection.timeout = float(sys.argv[2])
headers = dict(header.split(": ", 1) for header in sys.argv[4::2])
connection.request("GET", sys.argv[1].split(url.netloc, 1)[1], headers=headers)
sys.exit(connection.getresponse().status >= 400)
"""
_GETS = f"""
code=$1 url=$2 seconds=$3
shift 3
command -v curl && exec curl --fail --insecure --noproxy '*' --max-time "$seconds" "$@" "$url"
command -v python3 && exec python3 -I -S -c "$code" "$url" "$seconds" "$@"
command -v wget && exec wget -q -O /dev/null "$@" "$url"
exit {NO_CLIENT}
"""


def command_for(probe: Json, port: int) -> list[str]:
    """A command that succeeds in the container if the `tcpSocket` or `httpGet` probe would pass."""
    if "httpGet" not in probe:
        return ["sh", "-c", _LISTENS, "probe", f"{port:04X}"]
    request = probe["httpGet"]
    seconds = str(probe.get("timeoutSeconds") or 1)
    words = ["sh", "-c", _GETS, "probe", _GET_IN_PYTHON, url_of(request, LOOPBACK, port), seconds]
    for header in request.get("httpHeaders", ()):
        words += ["--header", f"{header['name']}: {header['value']}"]
    return words
