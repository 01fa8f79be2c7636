"""Turns signals, and the loss of standard output, into an orderly stop of a local run."""

import asyncio
import signal

from slipway.backends.base import Backend
from slipway.cli.console import Console

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupter:
    """Interrupts a backend's processes when a signal comes, and remembers the signal for the exit code."""

    def __init__(self, backend: Backend, console: Console) -> None:
        self.first_signal: int | None = None
        self._backend = backend
        self._console = console

    def install(self) -> None:
        """Take over the signals until the running event loop is closed."""
        self._console.on_closed = lambda: self._interrupt(signal.SIGPIPE)
        for number in _SIGNALS:
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                # We were started by nohup, so a hang-up must not stop the run.
                continue
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number)
            # The loop handles a signal only when it gets to run, and a write to a full pipe may be
            # blocking it. This second handler runs at once, and ends that write.
            signal.signal(number, lambda *_: self._console.unblock())

    def _interrupt(self, number: int) -> None:
        if self.first_signal is None:
            self.first_signal = number
            if number == signal.SIGINT:
                self._console.note("stopping; press Ctrl-C again to kill")
        self._backend.interrupt()
