"""TensorFlow Datasets folders, RLDS among them, as NumPy. TensorFlow is not needed."""

from pbstream.tfds.dataset import Examples, load
from pbstream.tfds.features import Feature
from pbstream.tfds.info import Info

__all__ = ["Examples", "Feature", "Info", "load"]
