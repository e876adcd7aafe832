"""The whole networks that real Paddle exports for the tests. Importing this needs no Paddle."""

from collections.abc import Callable
from typing import NamedTuple

VOCABULARY = 1000


class Network(NamedTuple):
    make: Callable
    declared: list
    shapes: list
    dtype: str = "float32"


def vision(name, small=(2, 3, 95, 131), usual=(1, 3, 224, 224), declared=(None, 3, None, None)):
    return Network(lambda p: getattr(p.vision.models, name)(), list(declared), [small, usual])


def fixed_size(name, *image):
    """A network that Paddle exports for only one size of image."""
    return vision(name, (2, *image), (1, *image), (None, *image))


def transformer(p):
    class Encoder(p.nn.Layer):
        def __init__(self):
            super().__init__()
            self.words = p.nn.Embedding(VOCABULARY, 128, padding_idx=0)
            self.positions = p.nn.Embedding(64, 128)
            layer = p.nn.TransformerEncoderLayer(128, 4, 256, activation="gelu")
            self.encoder = p.nn.TransformerEncoder(layer, 2, p.nn.LayerNorm(128))

        def forward(self, x):
            import paddle  # Paddle 2 runs this method's source without its closure

            positions = self.positions(paddle.arange(paddle.shape(x)[1], dtype="int64"))
            return self.encoder(self.words(x) + positions, (x % 7 != 0).unsqueeze([1, 2]))

    return Encoder()


# One of each architecture. The other depths and widths repeat the same operators.
NETWORKS = {
    "resnet18": vision("resnet18", (2, 3, 33, 47), (1, 3, 64, 64)),
    **{
        name: vision(name)
        for name in (
            *("resnet50", "resnext50_32x4d", "wide_resnet50_2", "densenet121", "vgg11"),
            *("mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "mobilenet_v3_large"),
            *("squeezenet1_0", "squeezenet1_1"),
        )
    },
    "inception_v3": vision("inception_v3", usual=(1, 3, 299, 299)),
    "shufflenet_v2_x1_0": fixed_size("shufflenet_v2_x1_0", 3, 224, 224),
    "shufflenet_v2_swish": fixed_size("shufflenet_v2_swish", 3, 224, 224),
    "alexnet": fixed_size("alexnet", 3, 224, 224),
    "googlenet": fixed_size("googlenet", 3, 224, 224),
    "LeNet": fixed_size("LeNet", 1, 28, 28),
    "transformer": Network(transformer, [None, None], [(3, 17), (1, 64)], "int64"),
}
