# Made by `python -m tools.generate_protos`. Do not edit.
# ruff: noqa
from pbstream.protos._example import BytesList as BytesList
from pbstream.protos._event import DataClass as DataClass
from pbstream.protos._event import DataType as DataType
from pbstream.protos._event import Event as Event
from pbstream.protos._example import Example as Example
from pbstream.protos._example import Feature as Feature
from pbstream.protos._example import FeatureList as FeatureList
from pbstream.protos._example import FeatureLists as FeatureLists
from pbstream.protos._example import Features as Features
from pbstream.protos._example import FloatList as FloatList
from pbstream.protos._event import HistogramProto as HistogramProto
from pbstream.protos._example import Int64List as Int64List
from pbstream.protos._event import LogMessage as LogMessage
from pbstream.protos._onnx import TensorShapeProto as OnnxTensorShapeProto
from pbstream.protos._event import ResourceHandleProto as ResourceHandleProto
from pbstream.protos._variable import SaveSliceInfoDef as SaveSliceInfoDef
from pbstream.protos._example import SequenceExample as SequenceExample
from pbstream.protos._event import SessionLog as SessionLog
from pbstream.protos._event import SourceMetadata as SourceMetadata
from pbstream.protos._event import Summary as Summary
from pbstream.protos._event import SummaryMetadata as SummaryMetadata
from pbstream.protos._event import TaggedRunMetadata as TaggedRunMetadata
from pbstream.protos._event import TensorProto as TensorProto
from pbstream.protos._event import TensorShapeProto as TensorShapeProto
from pbstream.protos._onnx import TypeProto as TypeProto
from pbstream.protos._variable import VariableAggregation as VariableAggregation
from pbstream.protos._variable import VariableDef as VariableDef
from pbstream.protos._variable import VariableSynchronization as VariableSynchronization
from pbstream.protos._event import VariantTensorDataProto as VariantTensorDataProto
from pbstream.protos._xplane import XEvent as XEvent
from pbstream.protos._xplane import XEventMetadata as XEventMetadata
from pbstream.protos._xplane import XLine as XLine
from pbstream.protos._xplane import XPlane as XPlane
from pbstream.protos._xplane import XSpace as XSpace
from pbstream.protos._xplane import XStat as XStat
from pbstream.protos._xplane import XStatMetadata as XStatMetadata

__all__ = [
    "BytesList",
    "DataClass",
    "DataType",
    "Event",
    "Example",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FloatList",
    "HistogramProto",
    "Int64List",
    "LogMessage",
    "OnnxTensorShapeProto",
    "ResourceHandleProto",
    "SaveSliceInfoDef",
    "SequenceExample",
    "SessionLog",
    "SourceMetadata",
    "Summary",
    "SummaryMetadata",
    "TaggedRunMetadata",
    "TensorProto",
    "TensorShapeProto",
    "TypeProto",
    "VariableAggregation",
    "VariableDef",
    "VariableSynchronization",
    "VariantTensorDataProto",
    "XEvent",
    "XEventMetadata",
    "XLine",
    "XPlane",
    "XSpace",
    "XStat",
    "XStatMetadata",
]
