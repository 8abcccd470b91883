import json
from contextlib import ExitStack

import fsspec
import pytest

from pbstream.storage import download, failures
from tests.storage.places import Place
from tests.storage.stores import STORES


@pytest.fixture(scope="session")
def start_store(request, tmp_path_factory):
    """Gives the store of that name, which is started when it is first asked for."""
    running = {}
    with ExitStack() as servers:

        def start(name):
            if name not in running:
                if name != "disk":
                    request.getfixturevalue("loopback_only")
                if not STORES[name].is_installed():
                    pytest.skip(f"there is no {name} server: see .ci/tools/stores.sh")
                folder = tmp_path_factory.mktemp(name)
                running[name] = servers.enter_context(STORES[name]().running(folder))
            return running[name]

        yield start


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_PAUSE", 0.001)


@pytest.fixture
def place(request, start_store, monkeypatch, quick_retries):
    """Takes its store and route from `on`."""
    name, route = request.param
    if route == "beam":
        pytest.importorskip("apache_beam")
    store = start_store(name)
    for variable, value in {**store.environment, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(variable, value)
    for protocol, settings in store.settings.items():
        monkeypatch.setitem(fsspec.config.conf, protocol, settings)
        monkeypatch.setenv(f"FSSPEC_{protocol.upper()}", json.dumps(settings))  # for workers
    download.SHARED.reset()  # what an earlier test fetched would not be counted
    if store.proxy:
        store.proxy.reset()
    return Place(store, route == "beam")
