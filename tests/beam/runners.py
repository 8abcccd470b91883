"""Real runners on loopback, whose workers import pbstream from an installed wheel."""

import json
import os
import signal
import site
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from pbstream.beam.shipping import installed_wheel
from tests.beam.support import free_port

OPENED = "lang lang.invoke io net nio util util.concurrent util.concurrent.atomic"
# Short jobs on few cores are over before the optimising compiler would pay.
JVM_OPTIONS = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Xmx2g",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
    *(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in OPENED.split()),
]
WORKER_POOL = """\
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer as Pool
Pool.start(use_process={}, port={})[1].wait_for_termination()
"""
# A pipeline with every transform has about a hundred shuffles, and each needs its share.
EMBEDDED_FLINK_SETTINGS = """\
taskmanager.memory.managed.size: 512m
taskmanager.memory.network.min: 256m
taskmanager.memory.network.max: 256m
"""
FLINK_SETTINGS = """\
jobmanager.rpc.address: localhost
jobmanager.rpc.port: {rpc}
rest.address: localhost
rest.port: {rest}
taskmanager.host: localhost
taskmanager.numberOfTaskSlots: 2
taskmanager.cpu.cores: 1
taskmanager.memory.task.heap.size: 512m
taskmanager.memory.task.off-heap.size: 128m
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.managed.size: 256m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.network.min: 128m
taskmanager.memory.network.max: 128m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
cluster.evenly-spread-out-slots: true
heartbeat.interval: 1000
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 8
restart-strategy.fixed-delay.delay: 2s
state.checkpoints.dir: file://{folder}/checkpoints
io.tmp.dirs: {folder}
"""


def tool(variable):
    if not os.environ.get(variable):
        pytest.skip(f'{variable} is not set: run eval "$(.ci/install prism job_servers)"')
    return Path(os.environ[variable])


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"no {what} after {seconds} s"
        time.sleep(0.1)
    return result


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Servers(ExitStack):
    """Starts processes that log to `folder`, and ends them and their children when it closes."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self, name, *command, port=None, **variables):
        inherited = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        log = self.folder / f"{name}.log"
        with log.open("ab") as file:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env={**inherited, "SPARK_LOCAL_IP": "127.0.0.1", **variables},
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.callback(kill, process)
        if port:
            wait_for(lambda: process.poll() is not None or is_open(port), name)
            assert process.poll() is None, log.read_text()[-3000:]
        return process

    def java(self, name, jar, main, *arguments, **options):
        java = ["java", *JVM_OPTIONS, f"-Djava.io.tmpdir={self.folder}"]
        return self.start(name, *java, "-cp", jar, f"org.apache.{main}", *arguments, **options)

    def worker_pool(self, environment, *, as_processes, **variables):
        """Beam's options for workers that run in `environment`."""
        port, programs = free_port(), environment / "bin"
        pool = programs / "python", "-c", WORKER_POOL.format(as_processes, port)
        path = f"{programs}:{os.environ['PATH']}"
        self.start("workers", *pool, port=port, PATH=path, **variables)
        return [
            "--environment_type=EXTERNAL",
            f"--environment_config=localhost:{port}",
            "--environment_cache_millis=60000",
            "--experiments=disable_logging_submission_environment",
        ]

    def job_server(self, runner, *arguments):
        """Beam's options for a job server of Flink or Spark, by default with its own cluster."""
        port, jar = free_port(), tool(f"PBSTREAM_{runner.upper()}_JAR")
        main = f"beam.runners.{runner.lower()}.{runner}JobServerDriver"
        ports = f"--job-port={port}", "--artifact-port=0", "--expansion-port=0"
        staging = f"--artifacts-dir={self.folder}/artifacts"
        self.java(runner, jar, main, *ports, staging, *arguments, port=port)
        return [f"--runner={runner}Runner", f"--job_endpoint=localhost:{port}"]

    def runner(self, name):
        """Beam's options for Prism, Flink, Spark, or what it chooses by default."""
        if name in ("Prism", "default"):
            named = ["--runner=PrismRunner"] * (name == "Prism")
            return [*named, f"--prism_location={tool('PBSTREAM_PRISM')}"]
        if name == "Flink":
            (settings := self.folder / "embedded").mkdir(exist_ok=True)
            (settings / "flink-conf.yaml").write_text(EMBEDDED_FLINK_SETTINGS)
            return [*self.job_server(name, f"--flink-conf-dir={settings}"), "--parallelism=2"]
        return self.job_server(name, "--spark-master-url=local[2]")

    def spark_cluster(self):
        """The address of a master with one worker."""
        jar, port, home = tool("PBSTREAM_SPARK_JAR"), free_port(), self.folder / "spark"
        home.mkdir()
        (home / "jars").symlink_to(jar.with_name("lib"))
        address, own = f"spark://127.0.0.1:{port}", ("--host", "127.0.0.1", "--webui-port", "0")
        self.java("master", jar, "spark.deploy.master.Master", *own, "--port", port, port=port)
        variables = {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.12"}
        self.java("worker", jar, "spark.deploy.worker.Worker", *own, address, **variables)
        return address


def kill(process):
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class FlinkCluster:
    """A job manager and two task managers, each in a process of its own."""

    def __init__(self, servers):
        self._servers, self._jar = servers, tool("PBSTREAM_FLINK_JAR")
        rest, folder = free_port(), servers.folder
        settings = FLINK_SETTINGS.format(rpc=free_port(), rest=rest, folder=folder)
        (folder / "config.yaml").write_text(settings)
        self.address = f"localhost:{rest}"
        self._start("jobmanager", "entrypoint.StandaloneSessionClusterEntrypoint", port=rest)
        self.task_managers = []
        self.fill()
        # The cluster has the job server's libraries already, so a job need not upload them.
        self.arguments = [
            *servers.job_server("Flink", f"--flink-master={self.address}"),
            "--parallelism=2",
            f"--files_to_stage={self._jar}",
        ]

    def _start(self, name, main, **options):
        settings = "--configDir", self._servers.folder
        return self._servers.java(name, self._jar, f"flink.runtime.{main}", *settings, **options)

    def fill(self):
        """Replace the task managers that have been killed."""
        self.task_managers = [each for each in self.task_managers if each.poll() is None]
        while len(self.task_managers) < 2:
            self.task_managers.append(self._start("taskmanager", "taskexecutor.TaskManagerRunner"))
        wait_for(lambda: self.ask("overview")["taskmanagers"] == 2, "two task managers")

    def ask(self, path, method="GET"):
        with urlopen(Request(f"http://{self.address}/{path}", method=method)) as answer:
            return json.load(answer)

    def newest_job(self):
        return max(self.ask("jobs/overview")["jobs"], key=lambda job: job["start-time"])["jid"]


def worker_environment(folder):
    """A virtual environment with the wheel that jobs stage, and this one's other packages."""
    environment = folder / "env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    install = ["uv", "pip", "install", "--quiet", "--offline", "--no-deps", "--compile-bytecode"]
    python = f"--python={environment}/bin/python"
    subprocess.run([*install, python, installed_wheel(folder)], check=True, cwd=folder)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "others.pth").write_text("\n".join(site.getsitepackages()))
    return environment
