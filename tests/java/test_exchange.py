"""Streams to and from a real Java program. Messages reach it as text, not by our own framing."""

import io
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from google.protobuf import text_format

import pbstream
from pbstream import protos
from tests.messages.messages import fill, wire

HERE = Path(__file__).parent
BUNDLED = HERE.parents[1] / "protos"
KINDS = HERE.parent / "messages" / "protos"
JAR = Path("/usr/share/java/protobuf.jar")
JAVA_CLASSES = {
    "Feature": "tensorflow.ExampleOuterClass$Feature",
    "XStatMetadata": "tensorflow.profiler.Xplane$XStatMetadata",
    "SaveSliceInfoDef": "tensorflow.Variable$SaveSliceInfoDef",
    "TypeProto": "onnx.Onnx$TypeProto",
    "Legacy": "kinds.LegacyOuterClass$Legacy",
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (JAR.exists() and all(map(shutil.which, ["java", "javac", "protoc"]))),
        reason="needs a JDK, libprotobuf-java and protobuf-compiler",
    ),
]


@pytest.fixture(scope="module")
def java_command(tmp_path_factory):
    build = tmp_path_factory.mktemp("java")
    files = [
        f"{name}.proto" for name in ["example", "xplane", "variable", "onnx", "legacy", "extras"]
    ]
    subprocess.run(
        ["protoc", f"-I{BUNDLED}", f"-I{KINDS}", f"--java_out={build}", *files], check=True
    )
    sources = [HERE / "Exchange.java", *build.rglob("*.java")]
    quick_start = "-XX:TieredStopAtLevel=1"
    subprocess.run(["javac", f"-J{quick_start}", "-cp", JAR, "-d", build, *sources], check=True)
    java = ["java", quick_start, "-cp", f"{JAR}{os.pathsep}{build}", "Exchange"]
    return lambda mode, cls: [*java, mode, JAVA_CLASSES[cls.DESCRIPTOR.name]]


@pytest.fixture(scope="module")
def java(java_command):
    def run(mode, cls, data):
        return subprocess.run(
            java_command(mode, cls), input=data, capture_output=True, check=True
        ).stdout

    return run


@pytest.fixture(scope="module")
def legacy():
    return pbstream.message_type("Legacy", KINDS / "extras.proto")


@pytest.fixture(params=JAVA_CLASSES)
def messages(request, legacy):
    cls = getattr(protos, request.param, legacy)
    rng = random.Random(request.param)
    filled = [fill(rng, cls()) for _ in range(40)]
    return [*filled, cls(id=1, note="x" * 20_000)] if cls is legacy else [cls(), *filled, cls()]


def with_one_order(message):
    """Runtimes order map entries and extensions as they like, so leave at most one of each."""
    if message.DESCRIPTOR.name == "Legacy":
        for key in sorted(message.size_by_id)[1:]:
            del message.size_by_id[key]
        for extension in list(message.Extensions)[1:]:
            message.ClearExtension(extension)
        if message.HasField("next"):
            with_one_order(message.next)
    return message


def as_text(messages):
    lines = [text_format.MessageToString(m, as_one_line=True, as_utf8=False) for m in messages]
    return "".join(f"{line}\n" for line in lines).encode()


def as_stream(messages, **options):
    stream = io.BytesIO()
    for message in messages:
        pbstream.write_one(stream, message, **options)
    return stream.getvalue()


def test_we_read_what_java_writes(java, messages):
    cls = type(messages[0])
    theirs = java("write", cls, as_text(messages))
    assert list(map(wire, pbstream.read(io.BytesIO(theirs), cls))) == list(map(wire, messages))


def test_we_write_the_same_bytes(java, messages, tmp_path):
    messages = list(map(with_one_order, messages))
    theirs = java("write", type(messages[0]), as_text(messages))
    assert as_stream(messages) == theirs
    pbstream.write(tmp_path / "ours.pb", messages)
    assert (tmp_path / "ours.pb").read_bytes() == theirs


def test_java_reads_what_we_write(java, messages):
    cls = type(messages[0])
    lines = java("print", cls, as_stream(messages)).decode().splitlines()
    assert [wire(text_format.Parse(line, cls())) for line in lines] == list(map(wire, messages))


def test_merging_agrees(java, messages):
    """In pairs: on a return to an earlier member of a oneof, Java 3.21 revives its old value."""
    cls = type(messages[0])
    stream, ours = io.BytesIO(as_stream(messages)), []
    while (merged := pbstream.read_one(stream, cls)) is not None:
        pbstream.read_one(stream, cls, into=merged)
        ours.append(wire(merged))
    theirs = io.BytesIO(java("merge", cls, as_stream(messages)))
    assert list(map(wire, pbstream.read(theirs, cls))) == ours
    assert len(ours) == 21


def test_a_conversation_over_pipes_keeps_unknown_fields(java_command, legacy):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(java_command("echo", legacy), **pipes) as peer:
        for payload in (b"\x08\x01", b"\x08\x02\xa2\x06\x01a\xc0\x0c\x07"):
            pbstream.write_one(peer.stdin, legacy.FromString(payload))
            peer.stdin.flush()
            assert wire(pbstream.read_one(peer.stdout, legacy)) == payload
        peer.stdin.close()
        assert pbstream.read_one(peer.stdout, legacy) is None


def test_both_refuse_a_missing_required_field(java, legacy):
    partial = java("write", legacy, b'note: "no id"\n')
    assert partial == as_stream([legacy(note="no id")], allow_partial=True)
    with pytest.raises(pbstream.DecodeError, match="required"):
        pbstream.read_one(io.BytesIO(partial), legacy)
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        java("echo", legacy, partial)
    assert b"missing required fields: id" in refusal.value.stderr
