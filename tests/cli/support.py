import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from typing import NamedTuple

import pbstream
from pbstream.protos import Example

COMMAND = [sys.executable, "-m", "pbstream"]
COLOUR = re.compile(r"\x1b\[\d+m")


class Result(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def rows(self):
        return [json.loads(line) for line in self.data.splitlines()]

    @property
    def json(self):
        return json.loads(self.data)


def examples(count):
    for n in range(count):
        score = {"score": n / 2} if n % 4 else {}
        yield pbstream.example({"id": n, "name": f"row {n}", **score})


def ids(source):
    return [pbstream.to_dict(each)["id"][0] for each in pbstream.read(source, Example)]


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)


def spawn(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **{**pipes, **options})


def process(*arguments, stdin=b"", **options):
    """Runs the command as a real process."""
    child = spawn(*arguments, stdin=subprocess.PIPE, **options)
    out, err = child.communicate(stdin)
    return Result(child.returncode, out, err.decode())


def terminal(*arguments, columns=80):
    """Runs it with both outputs on a terminal. Returns its status, and what was shown."""
    screen, line = pty.openpty()
    fcntl.ioctl(line, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    env = {key: value for key, value in os.environ.items() if key not in ("COLUMNS", "NO_COLOR")}
    env |= {"TERM": "xterm", "PYTHONUTF8": "1"}
    child = spawn(*arguments, stdin=line, stdout=line, stderr=line, env=env)
    os.close(line)
    shown = b""
    with suppress(OSError):  # how a terminal says that it has ended
        while chunk := os.read(screen, 1 << 16):
            shown += chunk
    os.close(screen)
    return child.wait(), COLOUR.sub("", shown.decode().replace("\r\n", "\n"))
