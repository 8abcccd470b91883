"""Compares `select` and `drop` with the protobuf runtime on any bytes. The fuzzer uses it too."""

from google.protobuf.unknown_fields import UnknownFieldSet

from pbstream.columns.edit.projection import Projection
from pbstream.core.block import Block
from pbstream.messages.descriptors import fields_of, is_map, is_repeated
from pbstream.messages.parsing import has_features
from tests.columns.generate import parsed


def canonical(message):
    message.DiscardUnknownFields()
    return message.SerializePartialToString(deterministic=True)


def _held(field):
    return (field.message_type.fields_by_number[2] if is_map(field) else field).message_type


def _items(field, value):
    return value.values() if is_map(field) else value if is_repeated(field) else [value]


def random_paths(rng, message_type):
    paths = []
    for _ in range(rng.randint(1, 5)):
        steps, descriptor = [], message_type.DESCRIPTOR
        while descriptor and descriptor.fields and (not steps or rng.random() < 0.7):
            name, field = rng.choice(list(fields_of(descriptor).items()))
            steps.append(name)
            descriptor = _held(field)
        paths.append(".".join(steps))
    return paths


def _cut_fields(message, paths, keep):
    names = {field: name for name, field in fields_of(message.DESCRIPTOR).items()}
    for field, value in message.ListFields():
        name = names[field]
        inside = [path[len(name) + 1 :] for path in paths if path.startswith(f"{name}.")]
        if inside and name not in paths:
            for item in _items(field, value):
                _cut_fields(item, inside, keep)
        elif (name in paths) != keep:
            message.ClearExtension(field) if field.is_extension else message.ClearField(name)


def _cut_features(message, names, keep):
    for _, holder in message.ListFields():
        for _, entries in holder.ListFields():
            for name in [name for name in entries if (name in names) != keep]:
                del entries[name]


def _has_stray_entry(message):
    """upb alone takes a map entry with an unknown field for unknown itself; `select` mends it."""
    maps = {field.number for field in message.DESCRIPTOR.fields if is_map(field)}
    return any(unknown.field_number in maps for unknown in UnknownFieldSet(message)) or any(
        _has_stray_entry(item)
        for field, value in message.ListFields()
        if _held(field)
        for item in _items(field, value)
    )


def check_projection(message_type, option, names, payloads):
    """Damage inside what is copied or cut whole need not be noticed."""
    refused = set()
    projection = Projection(message_type, **{option: names}, allow_partial=True)
    block, _ = projection.apply(Block.of(payloads), lambda error, _: refused.add(error.index))
    results = iter(block.payloads())
    for row, payload in enumerate(payloads):
        result = None if row in refused else next(results)
        expected = parsed(message_type, payload, allow_partial=True)
        if expected is None:
            continue
        assert result is not None, payload.hex()
        try:
            if option == "select" and _has_stray_entry(expected):
                continue
            cut = _cut_features if has_features(message_type) else _cut_fields
            cut(expected, names, option == "select")
        except UnicodeDecodeError:  # a proto2 map key that Python cannot look up
            continue
        assert canonical(message_type.FromString(result)) == canonical(expected), (
            names,
            payload.hex(),
        )
