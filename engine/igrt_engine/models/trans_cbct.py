"""Trans-CBCT and Trans²-CBCT (Yang et al.): each point reads every view's features where it projects.

The paper draws 10,000 random points and searches for their neighbours. Here a set of points is a coarse lattice
over the whole cube, so a neighbour is the next array element. Training draws such lattices at random offsets, and
a volume is all of them interleaved: the neighbourhood is the same in both, and nothing is searched.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from igrt_engine.models.backbones import RESNET50, Backbone, activated, transformer
from igrt_engine.models.queries import CHANNELS, as_hu, assembled, cells, centred
from igrt_engine.models.transunet import channels_last, doubled

LATTICE = 16  # points a side in one set
_DIRECTED = 16  # channels of the second scale that an informed network pools by direction


@dataclass(frozen=True)
class TransCBCTConfig:
    """The defaults are the paper's."""

    pixels: int = 256
    voxels: int = 256
    block: int = 1
    backbone: tuple[int, ...] = RESNET50
    width: int = 768
    heads: int = 12
    hidden: int = 3072
    layers: int = 12
    decoder: tuple[int, ...] = (512, 256, 128, 64, 16)  # from the coarsest map
    read: tuple[int, ...] = (256, 128, 64, 16)  # channels taken from the last four of them
    head: tuple[int, ...] = (256,)
    point_layers: int = 0  # two make it Trans²-CBCT
    point_heads: int = 4
    point_hidden: int = 512
    informed: bool = False  # a view knows its direction; a point knows its place, and means over views as well


class ViewEncoder(nn.Module):
    """TransUNet: a ResNet, a vision transformer over its last map, and a decoder with skips."""

    def __init__(self, channels: int, config: TransCBCTConfig) -> None:
        super().__init__()
        self.backbone = Backbone(channels, config.backbone, last_blocks=9)
        self.embed = nn.Conv2d(config.backbone[-1], config.width, 1)
        self.place = nn.Parameter(0.1 * torch.randn((config.pixels >> len(config.backbone)) ** 2, config.width))
        self.encoder = transformer(config.width, config.heads, config.hidden, config.layers)
        self.bridge = activated(config.width, config.decoder[0])
        self.decode = nn.ModuleList(
            nn.Sequential(activated(coarse + skip, fine), activated(fine, fine))
            for (coarse, fine), skip in zip(pairwise(config.decoder), (*config.backbone[-2::-1], 0))
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        skips = self.backbone(channels_last(images))
        tokens = self.embed(skips.pop()).movedim(1, -1)
        maps = [self.bridge(self.encoder(tokens.flatten(1, 2) + self.place).view(tokens.shape).movedim(-1, 1))]
        for decode in self.decode:
            finer = doubled(maps[-1])
            maps.append(decode(torch.cat([finer, skips.pop()], 1) if skips else finer))
        return maps[-4:]


class NeighbourAttention(nn.Module):
    """A Point Transformer layer over each point and its three nearest neighbours.

    Six are equally near on a lattice, so `step` picks those ahead along each axis (+1) or behind (-1).
    The Gaussian weight has a sigma of one lattice step. At the cube's face a point stands in for its neighbour.
    """

    def __init__(self, width: int, heads: int, hidden: int, step: int) -> None:
        super().__init__()
        self.heads, self.step = heads, step
        self.norm, self.merge = nn.LayerNorm(width), nn.Linear(width, width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        last = nn.Linear(hidden, width)
        self.think = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(inplace=True), last)
        for parameter in (*self.merge.parameters(), *last.parameters()):  # so a trained Trans-CBCT is a fair start
            nn.init.zeros_(parameter)

    def _neighbours(self, values: Tensor) -> list[Tensor]:
        kept, face = (1, LATTICE - 1) if self.step > 0 else (0, 0)
        parts = [[values.narrow(axis, kept, LATTICE - 1), values.narrow(axis, face, 1)] for axis in (1, 2, 3)]
        return [values, *(torch.cat(pair[:: self.step], axis) for axis, pair in enumerate(parts, 1))]

    def forward(self, points: Tensor) -> Tensor:
        """[lattice, z, y, x, channel]"""
        normed = self.norm(points)
        query, key, value = (f(normed).unflatten(-1, (self.heads, -1)) for f in (self.query, self.key, self.value))
        own, *others = ((query * each).sum(-1) * query.shape[-1] ** -0.5 for each in self._neighbours(key))
        shares = torch.stack([own, *(score - 0.5 for score in others)]).softmax(0).to(value.dtype)[..., None]
        heard = shares[0] * value
        for share, each in zip(shares[1:], self._neighbours(value)[1:]):
            heard = torch.addcmul(heard, share, each)
        points = points + self.merge(heard.flatten(-2))
        return points + self.think(points)


class TransCBCT(nn.Module):
    def __init__(self, config: TransCBCTConfig) -> None:
        super().__init__()
        self.config, width = config, sum(config.read) * (1 + config.informed)
        self.stride = config.voxels // config.block // LATTICE  # cells between the points of one lattice
        self.views = ViewEncoder(CHANNELS + 3 * config.informed, config)
        placed = config.informed or config.point_layers
        self.place = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, width)) if placed else None
        self.directed = nn.Linear(4 * _DIRECTED, width, bias=False) if config.informed else None
        self.points = nn.Sequential(
            *(
                NeighbourAttention(width, config.point_heads, config.point_hidden, (-1) ** n)
                for n in range(config.point_layers)
            )
        )
        self.mlp = nn.Sequential(*(activated(a, b, 1) for a, b in pairwise((width, *config.head))))
        self.head = nn.Linear(config.head[-1], config.block**3)
        for parameter in self.head.parameters():  # the voxels of a block start alike, or their pattern would linger
            parameter.data[1:] = parameter.data[0]

    def forward(
        self, images: Tensor, to_panel: Tensor, queries: Tensor | None = None, counts: Sequence[int] = ()
    ) -> tuple[Tensor]:
        """HU [z, y, x] from [view, channel, row, column] images.

        `to_panel` is [view, 3, 4], from places in the cube to places on the panel, both between -1 and 1.
        In training the views belong to several patients, `counts` to each, and the answer is
        [patient, query, block³] at [query, 3] cell indices made by `lattices`.
        """
        config, counts = self.config, counts or [len(images)]
        if config.informed:
            crowding = torch.cat([images.new_full((count, 1), 2 / count) for count in counts])
            facts = torch.cat([_ahead(to_panel), crowding], 1)
            images = torch.cat([images, facts[..., None, None].expand(-1, -1, *images.shape[2:])], 1)
        scales = self.views(images.to(self.head.weight.dtype))
        directed = [scales[1][:, -_DIRECTED:]] * config.informed
        scales = [maps[:, :taken] for maps, taken in zip(scales, config.read)] + directed
        scales = [maps.float().contiguous() for maps in scales]
        if queries is not None:
            return (self._answer(scales, to_panel, queries, counts),)
        # A CPU is quickest on a few lattices, which stay in its cache. A GPU, and so an export, wants many.
        at_once = 128 if images.is_cuda or torch.compiler.is_exporting() else 6
        parts: list[Tensor] = []
        for offsets in cells(self.stride, images.device).split(at_once):
            # Adding this zero makes each part wait for the last. TensorRT would otherwise hold all at once: 69 GB.
            zero = parts[-1][0, 0] > 1e6 if parts else 0
            parts.append(self._answer(scales, to_panel, self.lattices(offsets + zero), counts)[0])
        hu = torch.cat(parts).view((self.stride,) * 3 + (LATTICE,) * 3 + (-1,)).permute(3, 0, 4, 1, 5, 2, 6)
        return (assembled(hu, self.stride * LATTICE, config.block),)

    def lattices(self, offsets: Tensor) -> Tensor:
        """The cell indices of the sets of points that start at [set, 3] offsets."""
        return (offsets[:, None] + self.stride * cells(LATTICE, offsets.device)).flatten(0, 1)

    def _answer(self, scales: list[Tensor], to_panel: Tensor, queries: Tensor, counts: Sequence[int]) -> Tensor:
        precision, places = self.head.weight.dtype, centred(queries, self.stride * LATTICE)
        seen = to_panel[:, None, :, 3] + sum(to_panel[:, None, :, k] * places[:, k, None] for k in range(3))
        grid = (seen[..., :2] / seen[..., 2:]).unflatten(1, (-1, LATTICE**3))
        pooled = [self._pooled(F.grid_sample(maps, grid, align_corners=False), counts) for maps in scales[:4]]
        points = torch.cat(pooled, 1).to(precision).movedim(1, -1).flatten(1, 2)
        points = points.contiguous() if self.place is None else self.place(places.to(precision)) + points
        if self.directed is not None:
            read = F.grid_sample(scales[4], grid, padding_mode="border", align_corners=False)
            points = points + self.directed(_by_direction(read.to(precision), _ahead(to_panel), counts))
        points = self.points(points.reshape(-1, LATTICE, LATTICE, LATTICE, points.shape[-1]))
        hidden = self.mlp(points.flatten(1, 2).movedim(-1, 1)).movedim(1, -1)
        return as_hu(self.head(hidden)).reshape(len(counts), len(queries), -1)

    def _pooled(self, read: Tensor, counts: Sequence[int]) -> Tensor:
        """[view, channel, ...] to [patient, channel, ...]."""
        patients = read.split(list(counts))
        if self.config.informed:
            return torch.stack([torch.cat([each.amax(0), each.mean(0)]) for each in patients])
        return torch.stack([each.amax(0) for each in patients])


def _ahead(to_panel: Tensor) -> Tensor:
    """[view, 2]: the x and y of each view's direction."""
    return F.normalize(to_panel[:, 2, :3], dim=-1)[:, :2]


def _by_direction(read: Tensor, ahead: Tensor, counts: Sequence[int]) -> Tensor:
    """[patient, point, 4 x channel]: means over views, weighted by the first two harmonics of their angles.

    A maximum forgets which view said what, and with it where in the body a point lies.
    """
    x, y = ahead.unbind(1)
    harmonics = 2 * torch.stack([x, y, x * x - y * y, 2 * x * y]).to(read.dtype)
    patients = zip(harmonics.split(list(counts), 1), read.flatten(1).split(list(counts)))
    means = torch.stack([weights / len(views) @ views for weights, views in patients])
    return means.view(len(counts), 4 * read.shape[1], -1).mT
