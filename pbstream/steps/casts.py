"""Checks the names in a `schema` that casts the columns of a table, read or written."""

from collections.abc import Collection

import pyarrow as pa
from google.protobuf.message import Message

from pbstream.columns.decode.searching import FeatureSearch
from pbstream.columns.schema import SchemaLike, as_schema, feature_names
from pbstream.core.block import Block
from pbstream.formats.needs import Needs
from pbstream.messages.parsing import has_features
from pbstream.steps.base import Findings, Step


class NoticeCasts(Step):
    """A name may be that of a feature in the input or in the output."""

    names_features = True

    def __init__(
        self,
        schema: SchemaLike,
        message_type: type[Message] | None,
        optional: Collection[str] | None,
    ) -> None:
        # A struct in a source becomes features with other names, and so cannot be looked for.
        fields = as_schema(schema)
        structs = {field.name for field in fields if pa.types.is_struct(field.type)}
        self.names = feature_names(fields, sequences=True)
        named = {"schema": [name for name in self.names if name not in structs]}
        self._search = FeatureSearch(named, optional, sequences=True)
        self._type = message_type

    def needs(self, later: Needs) -> Needs:
        return later.plus(self.names)

    def notice(self, block: Block, findings: Findings) -> None:
        message_type = block.message_type or self._type
        if message_type and has_features(message_type):
            self._search.notice(block)
            findings.saw("schema", self._search.seen)

    def check(self, findings: Findings) -> None:
        if "schema" in findings.seen:
            self._search.check_seen(findings.seen["schema"])
