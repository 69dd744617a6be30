"""The classifier's network, from the model card habibayman/audio-anomaly-cnn."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_CHANNELS = (1, 16, 32, 64)
WIDTH = _CHANNELS[-1]  # of what the last layer gets
SMALLEST = 2 ** (len(_CHANNELS) - 1)  # frames and bins


class PcenCnn(nn.Module):
    """From images (images, frames, bins) to logits."""

    def __init__(self, classes: int):
        super().__init__()
        # Pooling before the ReLU gives the card's values for a quarter of the work.
        self.blocks = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.MaxPool2d(2), nn.ReLU(inplace=True))
                for a, b in pairwise(_CHANNELS)
            )
        )
        self.output = nn.Sequential(nn.Identity(), nn.Linear(WIDTH, classes))  # saved runs have it as output.1

    def forward(self, images: Tensor, dropout: Tensor | float = 1.0) -> Tensor:
        """In training, ``dropout`` holds a factor for each of the last layer's inputs."""
        channels_last = images[..., None].permute(0, 3, 1, 2)  # pooling is several times faster in this layout
        return self.output(self.blocks(channels_last).mean((2, 3)) * dropout)

    def fuse(self) -> None:
        """Fold each normalisation into its convolution. The network can then no longer be trained or saved."""
        for block in self.blocks:
            assert isinstance(block, nn.Sequential)
            convolution, norm, *_ = block
            block[0], block[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()  # type: ignore[type-var, arg-type]
