"""Fused kernels run here by g++, on other values than they were traced with."""

import shutil

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from benchmarks.simulated_gpu.card import CUDA, simulated_card
from igrt_engine.imaging.filters import blur, rebin
from igrt_engine.projection.cuda import nvrtc
from igrt_engine.registration.gauss_newton import Iterate, Linearisation, take_step
from igrt_engine.runtime.fusion import formulas
from igrt_engine.runtime.fusion.program import Program
from igrt_engine.runtime.fusion.source import Kernel
from igrt_engine.runtime.graphs import Graphs

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="the simulator needs g++")


def fused_and_checked(stage, *shapes, **tolerances):
    inputs = [torch.rand(shape, generator=torch.manual_seed(0)) for shape in shapes]
    program = Program(lambda: stage(*inputs), inputs)
    for seed in (1, 2):
        for each in inputs:
            each.normal_(generator=torch.manual_seed(seed + each.numel()))
        for number, (ours, plain) in enumerate(zip(tree_leaves(program()), tree_leaves(stage(*inputs)), strict=True)):
            torch.testing.assert_close(ours, plain, equal_nan=True, msg=f"output {number} differs", **tolerances)
    return program


def left_to_torch(program):
    return {step.operator.overloadpacket.__name__ for step in program.steps if not isinstance(step, Kernel)}


def every_formula(a, b, image):
    nan, index = a.log(), (b[:, 0].abs() * 9).clamp(max=4).long()
    grid, ways = image[:, :6, :10].unflatten(2, (5, 2)), ("zeros", "border")
    written, parts = a.clone(), a.new_empty(5, 2, 3, 7)
    written.mul_(2)[1:3, :, ::2] += b[:2, :4][:, None]
    torch.mul(a, b[0], out=parts[:, 0])
    parts[:, 1] = 1 - a
    return (
        (a + b[1], a.sub(b[2], alpha=3), 2 / a, -a.abs().sqrt(), a.exp().rsqrt(), a**2, a**3, a.sin() * a.cos().tanh()),
        (a.sign(), (a * 0).sign()),
        (a.floor(), a.ceil(), (3 * a).round(), a.hypot(b[0]), a.copysign(b[0]), a.lerp(b[0], 0.7), a.addcmul(a, b[0])),
        (nan.clamp(-1, 0.2), nan.clamp(min=0), nan.clamp(max=0), nan.maximum(a), a.minimum(nan), nan.amax(1)),
        ((1 / (a * 0)).nan_to_num(), nan.nan_to_num(5.0), torch.where(a > 0, a, -torch.inf), index * 2 - 1, index / 2),
        (~(a < 0.5) & (a >= b[0]) | (a == 0), (a != 1) * a, (a <= 1).all(2), (a > 1).any(0), (a > 0).sum(1)),
        (
            torch.cat([a, a.flip(0, 2)[..., 1:4]], -1),
            torch.stack([b.mT, b.mT * 2], 1),
            F.pad(a, (2, -1), value=3),
        ),
        (a.roll(2, -1), a.roll((1, -9), (0, 2)), a.repeat(2, 1, 3), a.index_select(0, index), a[index - 2]),
        (torch.linalg.cross(a, a[:1].flip(2), dim=1), a.permute(2, 0, 1) + 1, torch.ones_like(a), written, parts),
        (
            a.sum((0, 2), keepdim=True),
            a.mean(1),
            a.norm(dim=-1),
            a.amin((0, 1)),
            a.max(),
            image.mean(),
            image.amax((1, 2)),
        ),
        (
            a @ b.mT,
            a.mT @ a,
            b @ b[0],
            b[0] @ b[1],
            F.avg_pool3d(image[None], 2),
            blur(image, 1.2),
            rebin(image, (7, 9)),
        ),
        [F.grid_sample(image.view(2, 3, 25, 40), grid, padding_mode=way, align_corners=False) for way in ways],
        (F.interpolate(a[None], (8, 11), mode="bilinear"), F.interpolate(a[:, None], scale_factor=2, mode="bilinear")),
        a.new_zeros(5, 3, 7).index_add_(0, index, a) + 1,
        torch.fft.irfft2(torch.fft.rfft2(image).conj() * 2).sum(0) + torch.fft.fft(image).real,
    )


def test_each_formula_gives_torchs_values_and_compiles_for_three_generations():
    program = fused_and_checked(every_formula, (5, 3, 7), (5, 7), (2, 50, 60), atol=2e-5, rtol=2e-5)
    assert left_to_torch(program) <= {"index_add_", "_fft_r2c", "_fft_c2r", "clone", "mul"}  # the last two are complex
    for capability in ((8, 9), (9, 0), (12, 0)):
        assert nvrtc.compiled(program.source, capability).startswith(b"\x7fELF")


def test_a_step_of_the_match_is_a_dozen_kernels():
    def stage(drrs, jacobian, noise):
        at = Linearisation(drrs, jacobian, jacobian, drrs, drrs)
        first = Iterate.before_first(torch.eye(3, 4).repeat(2, 1, 1))
        xrays, weights = drrs[0] + 0.3 * jacobian[0, :, 1] + 0.1 * noise, torch.ones_like(drrs)
        return take_step(take_step(first, xrays, weights, at), xrays + 0.1 * jacobian[0, :, 4], weights, at)

    program = fused_and_checked(stage, (2, 2, 32, 32), (2, 2, 6, 32, 32), (2, 32, 32), atol=1e-4, rtol=1e-3)
    assert len(program.steps) <= 2 * 12


def doubled(values):
    return (2 * values + 1).sqrt()


def in_place(values):
    return values.mul_(1)


def test_a_stage_that_is_fused_wrongly_or_cannot_be_runs_as_torch_has_it(monkeypatch):
    with simulated_card() as card:
        graphs, values = Graphs(fused=True), torch.arange(4.0, device=CUDA)
        graphs.run(doubled, values)
        assert [each.name for each in card.events if each.stage == "doubled"] == ["ours"]
        assert not graphs.unfused
        monkeypatch.setitem(formulas._FORMULAS, "sqrt", formulas._FORMULAS["exp"])
        assert graphs.run(doubled, values[:3] * 4).tolist() == pytest.approx([1, 3, 17**0.5])
        assert graphs.run(in_place, values).tolist() == [0, 1, 2, 3]
    assert "not reproduced by its fused kernels" in graphs.unfused["doubled"]
    assert "did not make" in graphs.unfused["in_place"]
