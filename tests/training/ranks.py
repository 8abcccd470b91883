"""One rank of a two-rank job: `python -m tests.training.ranks SOURCE STORE RANK CONTEXT`."""

import json
import sys

import torch
from torch.utils.data import DataLoader

from pbstream.protos import Example
from pbstream.torch import BatchDataset

if __name__ == "__main__":
    source, store, rank, context = sys.argv[1:]
    options = {"columns": ["id"], "schema": "infer", "shuffle": 0, "equal_batches": True}
    dataset = BatchDataset(source, Example, batch_size=16, **options)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    loader = DataLoader(
        dataset, None, num_workers=2, multiprocessing_context=context, persistent_workers=True
    )
    epochs = []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        epochs.append([])
        for batch in loader:
            torch.distributed.all_reduce(torch.ones(1))  # fails if the ranks' steps differ
            epochs[-1].append(batch["id"].tolist())
    torch.distributed.destroy_process_group()
    print(json.dumps(epochs))
