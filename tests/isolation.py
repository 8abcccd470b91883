"""A network namespace with only loopback, so that no test can reach another host."""

import ctypes
import shutil
import subprocess
import sys

CLONE_NEWNET = 0x40000000


def isolate():
    """Move this thread, and all that it starts from now on, into one. False if it may not."""
    if sys.platform != "linux" or not shutil.which("ip"):
        return False
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        return False
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    return True
