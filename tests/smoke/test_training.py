import pbstream


def test_a_shuffled_blend_is_resumed(examples):
    source = {"in.tfrecord": 1, ("in.tfrecord", "in.tfrecord"): 2}
    reader, resumed = (pbstream.read(source, shuffle=0, shuffle_buffer=16) for _ in range(2))
    next(reader)
    resumed.load_state_dict(reader.state_dict())
    rest = list(resumed)
    assert rest == list(reader)
    assert len(rest) == 3 * len(examples) - 1
