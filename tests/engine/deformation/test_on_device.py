import pickle
from dataclasses import replace

import numpy as np
import torch

from benchmarks.simulated_gpu.card import CUDA, simulated_card
from igrt_engine.deformation.on_device import AnatomyOnDevice, VolumeOnDevice, field_on
from igrt_engine.domain import Anatomy, Volume
from igrt_engine.geometry import Frame, Grid, Transform
from igrt_engine.records.packing import pack, unpack
from igrt_engine.runtime.backend import Device

GRID, UNMOVED = Grid.axial((4, 4, 4), 0, 5), Transform(np.eye(4), Frame.LPS, Frame.LPS)


def waits(card):
    return sum(each.kind == "wait" for each in card.events)


def test_each_array_is_fetched_once_and_only_when_it_is_asked_for():
    with simulated_card() as card:
        field, radius, squeeze = (torch.ones(shape, device=CUDA) for shape in ((3, 4, 4, 4), (4, 4, 4), (2, 2, 2)))
        anatomy = AnatomyOnDevice(UNMOVED, GRID, field, radius, squeeze)
        assert field_on(Device(CUDA), anatomy) is field and anatomy.grid is GRID and not waits(card)
        assert anatomy.field_mm is anatomy.field_mm and waits(card) == 1
        np.testing.assert_allclose(anatomy.locate([7, 7, 7]).today_lps_mm, [[6, 6, 6]], atol=0.01)
        assert field_on(Device(CUDA), anatomy).is_cuda and not card.faults


def test_they_are_copied_stored_and_pickled_as_plain_values():
    with simulated_card():
        volumes = [VolumeOnDevice(torch.arange(64.0, device=CUDA).view(4, 4, 4), GRID) for _ in range(3)]
        anatomy = AnatomyOnDevice(UNMOVED, GRID, *(torch.ones(3, 4, 4, 4, device=CUDA) for _ in range(3)))
        sent = pickle.dumps((volumes[0], anatomy))
        copies = pickle.loads(sent)[0], unpack(Volume, pack(volumes[1])), replace(volumes[2], grid=GRID)
    assert b"torch" not in sent and list(map(type, pickle.loads(sent))) == [Volume, Anatomy]
    for each in copies:
        assert type(each.hu) is np.ndarray and each.hu[3, 2, 1] == 57


def test_results_that_are_kept_do_not_fill_the_card():
    with simulated_card() as card:
        kept = [VolumeOnDevice(torch.full((4, 4, 4), float(number), device=CUDA), GRID) for number in range(40)]
        assert sum(isinstance(vars(each)["hu"], torch.Tensor) for each in kept) == 16
        assert [each.hu[0, 0, 0] for each in kept] == list(range(40))
        before = waits(card)
        for _ in range(40):  # those that nobody keeps are never fetched
            VolumeOnDevice(torch.zeros(4, 4, 4, device=CUDA), GRID)
        assert waits(card) == before
