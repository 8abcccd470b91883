"""Fit a small classifier with PyTorch, on Examples that have `x` (four floats) and `label`.

python torch_training.py 'train-*'
torchrun --nproc-per-node 2 torch_training.py 'train-*'
"""

import os
import sys

import pyarrow as pa
import torch
from torch.utils.data import DataLoader

from pbstream.protos import Example
from pbstream.torch import BatchDataset

FEATURES, CLASSES, EPOCHS = 4, 10, 3


def main(source: str) -> None:
    model = torch.nn.Linear(FEATURES, CLASSES)
    is_distributed = "RANK" in os.environ
    if is_distributed:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    dataset = BatchDataset(
        source,
        Example,
        batch_size=32,
        schema={"x": pa.list_(pa.float32(), FEATURES), "label": pa.int64()},
        shuffle=0,
        equal_batches=True,  # or a rank with more batches would wait for the others forever
    )
    loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    for epoch in range(EPOCHS):
        dataset.set_epoch(epoch)
        records, total_loss = 0, 0.0
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            records += len(batch["label"])
            total_loss += loss.item() * len(batch["label"])
        print(f"epoch {epoch}: {records} records, loss {total_loss / records:.3f}")
    if is_distributed:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
