"""A network namespace with only loopback, so that no test can reach another host."""

import ctypes
import shutil
import subprocess
import sys

CLONE_NEWNET = 0x40000000
# Keeps Ray, Spark and Hugging Face's libraries on this machine, and in this Python.
ENGINE_SETTINGS = {
    "HF_HUB_OFFLINE": "1",
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # for a quick start
    "PYSPARK_PYTHON": sys.executable,
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def isolate():
    """Move this thread, and all that it starts from now on, into one. False if it may not."""
    if sys.platform != "linux" or not shutil.which("ip"):
        return False
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        return False
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    return True
