"""Hand-made message types with one of everything that writing has a rule for."""

import functools
import tempfile
from pathlib import Path

from pbstream.messages.loading import message_type

FILES = {
    "modern.proto": """
        syntax = "proto3";
        import "google/protobuf/duration.proto";
        import "google/protobuf/empty.proto";
        import "google/protobuf/timestamp.proto";
        enum Color { NONE = 0; RED = 1; BLUE = -2; }
        message Device { string os = 1; int32 width = 2; Device parent = 3; }
        message Visit {
          int32 id = 1;
          string url = 2;
          Device device = 3;
          repeated Device others = 4;
          map<string, Device> named = 5;
          map<int32, string> labels = 6;
          oneof choice { int32 number = 7; string word = 8; Device thing = 9; }
          Color color = 10;
          google.protobuf.Timestamp time = 11;
          google.protobuf.Duration took = 12;
          google.protobuf.Empty flag = 13;
          float score = 14;
          double price = 15;
          optional bool liked = 16;
          repeated sint32 steps = 17;
          repeated Visit visits = 536870911;
        }
    """,
    "classic.proto": """
        syntax = "proto2";
        enum Size { SMALL = 1; LARGE = 2; }
        message Part { required int32 code = 1; optional string note = 2; optional Part part = 3; }
        message Order {
          required int32 id = 1;
          optional Part part = 2;
          optional Size size = 3;
          optional string text = 4;
          repeated group Line = 5 { optional int32 count = 6; optional string name = 7; }
          extensions 100 to 200;
        }
        extend Order { optional int32 extra = 100; }
    """,
}


@functools.cache
def _types():
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in FILES]
        for path in paths:
            path.write_text(FILES[path.name])
        return [message_type(name, paths) for name in ("Visit", "Order")]


Visit, Order = _types()
