import pbstream
from pbstream.protos import Example

ROWS = 6000


def row(number):
    return pbstream.example({"id": number, "label": number % 10, "text": f"row {number:80}"})


def id_of(example):
    return example.features.feature["id"].int64_list.value[0]


def ids(source, **options):
    return [id_of(example) for example in pbstream.read(source, Example, **options)]
