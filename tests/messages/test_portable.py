import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from pbstream import protos
from pbstream.messages.portable import TypeRef, make_picklable, with_imports

PROTOS = Path(__file__).parent / "protos"
EXTENDED = b"\x08\x01\xa2\x06\x01a"
# Takes classes and messages, parses with each class, and sends everything back.
ECHO = f"""
import pickle, sys
sys.path += sys.argv[1:]
items = pickle.load(sys.stdin.buffer)
classes = [item.load() for item in items if hasattr(item, "load")]
counts = [len(cls.FromString({EXTENDED}).ListFields()) for cls in classes]
pickle.dump((items, counts, [name for name in sys.modules if "legacy" in name]), sys.stdout.buffer)
"""


@pytest.fixture(params=["pickle", "cloudpickle", "apache_beam.internal.cloudpickle.cloudpickle"])
def dumps(request):
    return pytest.importorskip(request.param).dumps


def echo(pickled, *path):
    command = [sys.executable, "-c", ECHO, *path]
    return pickle.loads(subprocess.check_output(command, input=pickled))


def test_bundled_and_loaded_types_come_back_the_same(kinds, dumps):
    legacy = kinds("Legacy")
    items = [
        *(protos.Example, protos.TypeProto.Map, protos.Summary.Value(tag="a")),
        *(legacy, legacy.FromString(EXTENDED), legacy(), legacy.Part(weight=1)),
        *(TypeRef.of(legacy), TypeRef.of(protos.XStatMetadata)),
    ]
    assert echo(dumps(items))[:2] == (items, [2, 1])
    assert len(dumps(protos.Example())) < 100


def test_classes_of_a_users_pool(kinds, dumps):
    pool = DescriptorPool()
    for file in with_imports([kinds("Extra").DESCRIPTOR.file]):
        pool.AddSerializedFile(file.serialized_pb)
    cls = GetMessageClass(pool.FindMessageTypeByName("kinds.Legacy"))
    assert TypeRef.of(cls).load() is cls
    assert TypeRef.of(cls) == TypeRef.of(cls) != TypeRef.of(kinds("Legacy"))
    assert echo(dumps([TypeRef.of(cls)]))[1] == [2]
    make_picklable(cls)
    items = [cls, cls.FromString(EXTENDED), cls(part=[{}]).part[0]]
    assert echo(dumps(items))[0] == items


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A generated module that was then moved into a package, and the folder of that."""
    root = tmp_path_factory.mktemp("generated")
    (root / "moved").mkdir()
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}"]
    subprocess.run([*protoc, f"--python_out={root / 'moved'}", "legacy.proto"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        return importlib.import_module("moved.legacy_pb2").Legacy, root


def test_a_moved_module_is_imported_or_rebuilt(moved, dumps):
    cls, root = moved
    make_picklable(cls)
    items = [TypeRef.of(cls), cls, cls(id=1), cls.Part(weight=2)]
    assert echo(dumps(items), root) == (items, [1], ["moved.legacy_pb2"])
    assert echo(dumps(items)) == (items, [1], [])


def test_the_types_that_an_any_may_hold_are_imported_too():
    sender = (
        "import pickle, sys; from google.protobuf import any_pb2, api_pb2;"
        "from pbstream.messages.portable import TypeRef;"
        "pickle.dump(TypeRef.of(any_pb2.Any), sys.stdout.buffer)"
    )
    receiver = (
        "import pickle, sys; pool = pickle.load(sys.stdin.buffer).load().DESCRIPTOR.file.pool;"
        "print(pool.FindMessageTypeByName('google.protobuf.Api').name)"
    )
    pickled = subprocess.check_output([sys.executable, "-c", sender])
    assert (
        subprocess.check_output([sys.executable, "-c", receiver], input=pickled).strip() == b"Api"
    )
