"""Train a small image classifier with PyTorch. Stop it at any time, and run it again to go on.

It reads Examples with `image` (a PNG or JPEG) and `label`, and needs torch, torchdata and Pillow.

python image_classifier.py 'train-*' checkpoints
torchrun --nproc-per-node 2 image_classifier.py 'train-*' checkpoints
"""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from PIL import Image
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader

from pbstream.protos import Example
from pbstream.torch import Batch, BatchDataset

SIDE, CLASSES, EPOCHS, STEPS_PER_CHECKPOINT = 32, 10, 3, 10


def decode_images(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Runs in the loader's workers."""
    images = [Image.open(io.BytesIO(data)).convert("RGB") for data in batch["image"]]
    pixels = np.stack([np.asarray(image.resize((SIDE, SIDE))) for image in images])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, batch["label"]


def save(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, **progress: object
) -> None:
    """One file has every rank's loader state, so that all resume from the same step."""
    everyones = [progress] * (dist.get_world_size() if dist.is_initialized() else 1)
    if dist.is_initialized():
        dist.all_gather_object(everyones, progress)
    if not dist.is_initialized() or dist.get_rank() == 0:
        saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**saved, "ranks": everyones}, path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)


def main(source: str, folder: str) -> None:
    torch.manual_seed(0)
    model: nn.Module = nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, CLASSES),
    )
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    dataset = BatchDataset(
        source,
        Example,
        batch_size=32,
        schema={"image": pa.binary(), "label": pa.int64()},
        shuffle=0,
        transform=decode_images,
        equal_batches=True,  # or a rank with more batches would wait for the others forever
    )
    loader = StatefulDataLoader(dataset, batch_size=None, num_workers=2)

    checkpoint, first_epoch, step = Path(folder, "checkpoint.pt"), 0, 0
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        progress = saved["ranks"][int(os.environ.get("RANK", "0"))]
        loader.load_state_dict(progress["loader"])
        first_epoch, step = progress["epoch"], progress["step"]

    for epoch in range(first_epoch, EPOCHS):
        dataset.set_epoch(epoch)
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % STEPS_PER_CHECKPOINT == 0:
                save(
                    checkpoint, model, optimizer, loader=loader.state_dict(), epoch=epoch, step=step
                )
                print(f"epoch {epoch}, step {step}: loss {loss.item():.5f}", flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
