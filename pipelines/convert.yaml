# Convert in Beam YAML, which needs the extra apache-beam[yaml]:
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file=pipelines/convert.yaml \
#       --jinja_variables='{"source": "train-*", "target": "clean@*.tfrecord.gz"}' \
#       --runner=FnApiRunner

pipeline:
  type: chain
  transforms:
    - type: ConvertRecords
      config:
        source: {{ source | tojson }}
        target: {{ target | tojson }}
        message_type: Example
        where: label < 5
    - type: LogForTesting

providers:
  - type: python
    config: {}
    transforms:
      ConvertRecords: pbstream.beam.yaml.Convert
