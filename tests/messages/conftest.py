from pathlib import Path

import pytest
from google.protobuf.message_factory import GetMessageClass

from pbstream.messages.loading import message_type

PROTOS = Path(__file__).parent / "protos"


@pytest.fixture(scope="session")
def kinds():
    """Finds a type of the test schemas by name. All are in one pool."""
    pool = message_type("Modern", sorted(PROTOS.glob("*.proto"))).DESCRIPTOR.file.pool
    return lambda name: GetMessageClass(pool.FindMessageTypeByName(f"kinds.{name}"))
