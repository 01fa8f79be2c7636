"""nginx, as a proxy to measure the gateway against."""

import platform
from pathlib import Path

from tests.harness.cache import cached
from tests.harness.downloads import install_conda_packages

PACKAGE = "nginx=1.31.1"


def nginx_program() -> Path:
    pins = (PACKAGE, platform.machine())
    # bin/nginx is a script that adds settings of its own.
    return cached("nginx", pins, lambda folder: install_conda_packages(folder, PACKAGE)) / "sbin/nginx"


def proxy_settings(folder: Path, port: int, backend_port: int) -> str:
    """One process that pools its connections, buffers no answer, and writes only in the folder."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    # Its default group does not exist on Debian. With one process, it never changes its user.
    return f"""
        user root root; daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
        events {{ worker_connections 8192; }}
        http {{
            access_log off; {scratch}
            keepalive_requests 1000000;
            upstream model {{ server 127.0.0.1:{backend_port}; keepalive 1024; }}
            server {{
                listen 127.0.0.1:{port} backlog=2048;
                location / {{
                    proxy_pass http://model;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                    proxy_buffering off;
                }}
            }}
        }}
    """
