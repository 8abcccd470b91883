import pytest


@pytest.fixture(scope="session")
def servers(loopback_only, tmp_path_factory):
    from tests.beam.runners import Servers

    with Servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture(scope="session")
def wheel_environment(tmp_path_factory):
    from tests.beam.runners import worker_environment

    return worker_environment(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def worker_processes(servers, wheel_environment):
    """Beam's options for workers that each start as a new process."""
    return servers.worker_pool(wheel_environment, as_processes=True)


@pytest.fixture(scope="session")
def worker_threads(servers, wheel_environment):
    """The same for workers that share one other process, and so start at once."""
    return servers.worker_pool(wheel_environment, as_processes=False)


@pytest.fixture(scope="session")
def runner_named(servers):
    """Gives Beam's options for "Prism", "Flink", "Spark" or "default", starting each only once."""
    started = {}

    def options(name):
        if name not in started:
            started[name] = servers.runner(name)
        return started[name]

    return options
