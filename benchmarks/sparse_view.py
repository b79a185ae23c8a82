"""The figures of docs/sparse-view.md: `python benchmarks/sparse_view.py CT [CT ...] [--only PART ...]`.

RTK makes noise-free projections of each CT, which lies whole within the field. Each line states its wall and CPU
seconds. Needs the `peers` extra.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from rtk_peer import Gantry
from skimage.metrics import structural_similarity

from igrt_engine.domain import Volume
from igrt_engine.domain.scan import Scan
from igrt_engine.geometry import Placement, Position
from igrt_engine.io.volume_files import read_volume
from igrt_engine.metrics import psnr_db, ssim
from igrt_engine.projection import radiograph_mm, resample
from igrt_engine.reconstruction.cone_beam.fdk import fdk
from igrt_engine.reconstruction.cone_beam.field import Cylinder
from igrt_engine.reconstruction.cone_beam.iterative import sart
from igrt_engine.reconstruction.gaussian.cloud import Cloud, Renderer
from igrt_engine.reconstruction.gaussian.fitting import fit
from igrt_engine.reconstruction.gaussian.rendering import render, voxelise
from igrt_engine.reconstruction.gaussian.storage import load_cloud, save_cloud
from igrt_engine.reconstruction.scan_request import Request
from igrt_engine.reconstruction.scans import reconstruct_scan
from igrt_engine.runtime.backend import open_device

PANEL_MM = 768.0
ANGLES_DEG = np.arange(100) * 1.8
TABLE_VOXEL_MM, PEER_VOXEL_MM = 4.0, 4.0


@contextmanager
def line(label: str) -> Iterator[list[str]]:
    words, wall, cpu = list[str](), time.perf_counter(), time.process_time()
    yield words
    seconds = f"{time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} CPU s"
    print(f"  {label:44}{', '.join(words)}  ({seconds})", flush=True)


class Case:
    def __init__(self, path: Path, options: argparse.Namespace) -> None:
        self.name, self.options, self.ct = path.name.split(".")[0], options, read_volume(path)
        self.placement = Placement(tuple(np.mean(self.ct.grid.bounds_lps_mm, axis=0)), Position.HFS)
        self.gantry, self.device = Gantry(self.placement, options.pixels, PANEL_MM), open_device(options.backend)
        self.cloud = cache(self._cloud)

    @cached_property
    def halves(self) -> tuple[Scan, Scan]:
        """50 views over 180°, and the 50 half way between them."""
        return self.gantry.project(self.ct, ANGLES_DEG[::2]), self.gantry.project(self.ct, ANGLES_DEG[1::2])

    def _cloud(self, views: int, renderer: Renderer = Renderer.INTEGRAL) -> Cloud:
        kept = self.options.keep and self.options.keep / f"{self.name}-{self.options.pixels}-{views}-{renderer}"
        if kept and kept.exists():
            return load_cloud(kept)
        scan = self.halves[0].thinned(views)
        with line(f"fit, {renderer}, {views} views") as words:
            cloud = fit(scan, renderer, device=self.device)
            words.append(f"{len(cloud)} Gaussians")
        if kept:
            save_cloud(kept, cloud)
        return cloud

    def volume_scores(self, volume: Volume) -> str:
        """Over the CT's own voxels."""
        hu = resample(volume, self.ct.grid).hu
        return f"{psnr_db(hu, self.ct.hu):.2f} dB, SSIM {ssim(hu, self.ct.hu):.3f}"

    def view_scores(self, images: np.ndarray) -> str:
        """Means over the unseen views. The peak is the thickest ray of any."""
        truth = self.halves[1].water_mm
        decibels = 10 * np.log10(truth.max() ** 2 / ((images - truth[: len(images)]) ** 2).mean((1, 2)))
        alike = [structural_similarity(*pair, data_range=truth.max()) for pair in zip(images, truth)]
        return f"{decibels.mean():.2f} dB, SSIM {np.mean(alike):.4f}"

    def views(self) -> None:
        seen, unseen = self.halves
        with line("mean of the two neighbours (49 views)") as words:
            words.append(self.view_scores((seen.water_mm[:-1] + seen.water_mm[1:]) / 2))
        with line("SART on voxels of one pixel, re-projected") as words:
            volume = reconstruct_scan(
                seen, Request("sart", voxel_mm=seen.pixel_mm, passes=8, backend=self.options.backend)
            ).volume
            to_room = self.placement.lps_to_room()
            images = np.stack([radiograph_mm(volume, each, to_room, endless=False) for each in unseen.imagers])
            words += self.view_scores(images), f"its volume {self.volume_scores(volume)}"
        cloud = self.cloud(50)
        with line("X-Gaussian, integral") as words:
            words.append(self.view_scores(render(cloud, unseen.imagers, self.device)))
            words.append(f"its volume {self.volume_scores(voxelise(cloud, self.ct.grid, self.device))}")

    def blend(self) -> None:
        cloud = self.cloud(50, Renderer.BLEND)
        with line("X-Gaussian, blend") as words:
            words.append(self.view_scores(render(cloud, self.halves[1].imagers, self.device)))

    def rate(self) -> None:
        cloud = self.cloud(50)
        render(cloud, cloud.imagers[:1], self.device)
        with line("rendering 50 views"):
            render(cloud, cloud.imagers, self.device)

    def table(self) -> None:
        """The paper's second table. Gaussians fitted to 50 views have seen ten times what the methods are given."""
        five = self.halves[0].thinned(5)
        for method in ("fdk", "sart", "asd-pocs"):
            for fitted in (0, 5, 50):
                cloud, added = (self.cloud(fitted), 95) if fitted else (None, 0)
                with line(f"{method}, 5 real" + f" + 95 from a fit to {fitted}" * bool(fitted)) as words:
                    request = Request(method, added, voxel_mm=TABLE_VOXEL_MM, backend=self.options.backend)
                    words.append(self.volume_scores(reconstruct_scan(five, request, cloud).volume))

    def rtk(self) -> None:
        """Both get the same views, grid, passes and relaxation, after a warm-up, and the same number of threads."""
        gantry, (low, high) = Gantry(self.placement, 128, PANEL_MM), self.ct.grid.bounds_lps_mm
        cases = {"FDK, 120 views, 360°": np.arange(120) * 3.0, "FDK, 72 views, 216°": np.arange(72) * 3.0}
        for label, angles in {**cases, "SART, 25 views, 180°, 3 passes": ANGLES_DEG[::4]}.items():
            scan = gantry.project(self.ct, angles)
            grid = Cylinder((high - low)[:2].max() / 2 + 4, (high - low)[2] / 2 + 4).grid(scan, PEER_VOXEL_MM)
            for _ in range(2):
                start = time.perf_counter()
                ours = fdk(scan, grid) if label in cases else sart(scan, grid, passes=3, relaxation=1.0)
                seconds = time.perf_counter() - start
            theirs = gantry.fdk(scan, angles, grid) if label in cases else gantry.sart(scan, angles, grid, 3, 1.0)
            for name, (volume, taken) in {"ours": (ours, seconds), "RTK": theirs}.items():
                print(f"  {label + ', ' + name:44}{self.volume_scores(volume)}  ({taken:.3f} s)", flush=True)


def main() -> None:
    parts = ["views", "blend", "rate", "table", "rtk"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cts", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--pixels", type=int, default=256)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--keep", type=Path, help="a folder in which fitted clouds are saved, and found again")
    options = parser.parse_args()
    for path in options.cts:
        case = Case(path, options)
        print(f"{case.name}, {options.pixels}² pixels")
        for part in options.only:
            getattr(case, part)()


if __name__ == "__main__":
    main()
