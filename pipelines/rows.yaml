# Records as rows in Beam YAML, which needs the extra apache-beam[yaml]:
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file=pipelines/rows.yaml \
#       --jinja_variables='{"source": "train-*", "target": "clean@*.tfrecord.gz"}' \
#       --runner=FnApiRunner

pipeline:
  type: chain
  transforms:
    - type: ReadRecords
      config:
        source: {{ source | tojson }}
        schema: {id: int64, label: int64}
    - type: Filter
      config:
        language: python
        keep: label < 5
    - type: WriteRecords
      config:
        target: {{ target | tojson }}

providers:
  - type: python
    config: {}
    transforms:
      ReadRecords: pbstream.beam.yaml.ReadRecords
      WriteRecords: pbstream.beam.yaml.WriteRecords
