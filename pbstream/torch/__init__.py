"""Batches of tensors for PyTorch's `DataLoader`, straight from the column decoder."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "pbstream.torch needs PyTorch: pip install torch", name="torch"
    ) from error

from pbstream.columns.decode.numpy_view import Ragged
from pbstream.torch.collating import Collate
from pbstream.torch.dataset import BatchDataset
from pbstream.torch.tensors import Batch, Masked

__all__ = ["Batch", "BatchDataset", "Collate", "Masked", "Ragged"]
