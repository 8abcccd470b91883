"""The `pbstream` command."""

import signal
import sys
from typing import NoReturn

INTERRUPTED = 128 + signal.SIGINT

stop_signals: list[int] = []


def _stop(number: int, frame: object) -> NoReturn:
    """Turn a signal into an exception, so that a job removes its temporary files."""
    stop_signals.append(number)
    if logging := sys.modules.get("logging"):  # Beam would log it as a failure
        logging.disable()
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def main() -> NoReturn:
    """Run the command on this process's arguments, and exit with its status."""
    for number in signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        from pbstream.cli.app import run

        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = INTERRUPTED
    sys.exit(status)
