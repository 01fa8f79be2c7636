"""TLS contexts that follow their files, since a mounted Secret changes when its certificate is renewed."""

import logging
import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from slipway.traffic.table import TlsFiles

log = logging.getLogger(__name__)


class _RenewedContext:
    """A context that is made again when one of its files has changed."""

    def __init__(self, paths: list[str], load: Callable[[], ssl.SSLContext]) -> None:
        self._paths = paths
        self._load = load
        self._times = self._read_times()
        self._context = load()

    def _read_times(self) -> list[int]:
        return [os.stat(path).st_mtime_ns for path in self._paths]

    def current(self) -> ssl.SSLContext:
        try:
            times = self._read_times()
            if times != self._times:
                self._times = times
                self._context = self._load()
        except OSError as error:
            log.warning("keeping the last certificate, since %s cannot be used: %s", self._paths[0], error)
        return self._context


def server_context(files: TlsFiles) -> ssl.SSLContext:
    """A context that gives each new connection the latest certificate. This may raise OSError."""

    def load() -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(files.certificate, files.key)
        return context

    def use_latest(connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object) -> None:
        connection.context = renewed.current()

    renewed = _RenewedContext([files.certificate, files.key], load)
    first = renewed.current()
    # This is called in every handshake, whether or not the caller names a server.
    first.sni_callback = use_latest
    return first


def client_context(files: TlsFiles) -> ssl.SSLContext:
    """The context that checks the pods' certificates. This may raise OSError."""
    return _trusting(files.authority or files.certificate, files.issuer).current()


@cache
def _trusting(authority: str, issuer: str) -> _RenewedContext:
    def load() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(authority)
        if issuer:
            # The kubelet writes all of a volume's files anew at once, so this one needs no watching.
            with suppress(OSError):
                context.load_verify_locations(issuer)
        # The file may hold the pods' own certificate, without the authority that signed it.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    return _RenewedContext([authority], load)
