"""The usual way to train the FC U-Net: rows in memory, a Dataset, a DataLoader and Adam.

Run as ROOT EPOCHS, it does the whole job from audio, with librosa on a joblib process per core.
"""

import sys
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import soundfile

from featstore.features.recipes import make_recipe


def mixed(path: Path) -> Any:
    samples, sr = soundfile.read(path, dtype="float32")
    return make_recipe("mixed", sr, {}).feature.reference(samples).reshape(1, -1)


def fit(rows: Any, epochs: int, device: str) -> Any:
    """``rows`` is (rows, context, bins); a tenth validate. Returns the network."""
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from train.networks.fc_unet import FcUnet

    training, validation = torch.from_numpy(rows).tensor_split([round(0.9 * len(rows))])
    network = FcUnet(*rows.shape[1:]).to(device)
    optimiser = torch.optim.Adam(network.parameters())
    for _ in range(epochs):
        network.train()
        for (batch,) in DataLoader(TensorDataset(training), 512, shuffle=True):
            batch = batch.to(device)
            loss = torch.nn.functional.mse_loss(network(batch), batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        network.eval()
        with torch.no_grad():
            batches = (batch.to(device) for (batch,) in DataLoader(TensorDataset(validation), 512))
            float(sum(torch.nn.functional.mse_loss(network(batch), batch) for batch in batches))
    return network


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).rglob("*.wav"))
    values = np.stack(joblib.Parallel(-1)(map(joblib.delayed(mixed), paths))).astype(np.float32)
    fit(values, int(sys.argv[2]), "cpu")
