"""One rank of a two-rank job: `python -m tests.training.ranks SOURCE FOLDER RANK CONTEXT STOP`.

After each step it saves the batches so far with the loader's state. After `STOP` steps it kills
itself and its workers; run again, it goes on from what it saved.
"""

import os
import pickle
import signal
import sys
from pathlib import Path

import torch
from torchdata.stateful_dataloader import StatefulDataLoader

from pbstream.protos import Example
from pbstream.torch import BatchDataset

if __name__ == "__main__":
    source, folder, rank, context, stop = sys.argv[1:]
    options = {"columns": ["id"], "schema": "infer", "shuffle": 0, "shuffle_buffer": 40}
    dataset = BatchDataset(source, Example, batch_size=16, equal_batches=True, **options)
    store = f"file://{folder}/store-{stop}"
    torch.distributed.init_process_group("gloo", store, rank=int(rank), world_size=2)
    loader = StatefulDataLoader(
        dataset, None, num_workers=2, multiprocessing_context=context, persistent_workers=True
    )
    saved, epochs = Path(folder, f"rank-{rank}"), [[]]
    if saved.exists():
        epochs, state = pickle.loads(saved.read_bytes())
        loader.load_state_dict(state)
    for epoch in range(len(epochs) - 1, 3):
        dataset.set_epoch(epoch)
        epochs += [[]] * (epoch == len(epochs))
        for batch in loader:
            epochs[epoch].append(batch["id"].tolist())
            saved.write_bytes(pickle.dumps((epochs, loader.state_dict())))
            torch.distributed.all_reduce(torch.ones(1))  # fails if the ranks' steps differ
            if sum(map(len, epochs)) == int(stop):
                os.killpg(os.getpid(), signal.SIGKILL)  # the test made it a group of its own
    torch.distributed.destroy_process_group()
