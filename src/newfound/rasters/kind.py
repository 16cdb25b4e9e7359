"""Rasters behind the `Kind` interface."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np

from newfound.core.backbone import Backbone
from newfound.core.classes import REMOVED, Labelling
from newfound.core.counts import LabelCounts, tally
from newfound.core.extent import Extent
from newfound.core.kind import Job, Kind, Probe
from newfound.core.results import OutputOptions, ResultChunk
from newfound.core.settings import Settings
from newfound.core.side_files import GDAL_NOTES
from newfound.core.source import Source
from newfound.rasters.backbones import BACKBONES
from newfound.rasters.crops import RasterCrops
from newfound.rasters.defaults import DEFAULTS, defaults_for
from newfound.rasters.labels import open_labels
from newfound.rasters.likeness import check_likeness
from newfound.rasters.opening import further_files, open_raster
from newfound.rasters.raster import STRIP_ROWS, windows_over
from newfound.rasters.spec import RasterSpec, choose_spec, open_view
from newfound.rasters.windows import predict_raster

_COUNTED_COLUMNS = 1 << 14  # at a time


class Rasters(Kind):
    name = "rasters"
    defaults = DEFAULTS
    defaults_for = staticmethod(defaults_for)
    has_heights = False
    has_classification = False
    repeats_shapes = True
    elements = "pixels"
    likely_causes = (
        "other bands or another order of them, another sensor, season or pixel size, or fill values (--nodata)"
    )
    Spec = RasterSpec
    spec: RasterSpec

    @classmethod
    def survey(cls, sources: Sequence[Source], labelling: Labelling, settings: Settings) -> Self:
        return cls(choose_spec(sources, labelling, settings.inputs).model_dump())

    @staticmethod
    def describe(source: Source) -> dict[str, Any]:
        with open_raster(source) as raster:
            return {
                "width": raster.shape[1],
                "height": raster.shape[0],
                "bands": raster.bands,
                "crs": raster.grid.crs.to_string() if raster.grid.crs else None,
                "pixel_metres": raster.grid.pixel_size,
                "bounds": raster.grid.bounds()
                if raster.grid.is_placed
                else (0.0, 0.0, *map(float, raster.shape[::-1])),
            }

    further_files = staticmethod(further_files)

    @staticmethod
    def measurements_digest(source: Source) -> str:
        with open_raster(replace(source, height=None, nodata="none")) as raster:
            total, is_blank = hashlib.sha256(repr(raster.shape).encode()), True
            for window in windows_over(raster.shape, STRIP_ROWS, _COUNTED_COLUMNS // raster.bands):
                values = np.nan_to_num(raster.read(window)[0])
                total.update(values.tobytes())
                is_blank &= bool((values == values[:, :1, :1]).all())
            if is_blank:  # only its place tells one blank tile from another
                total.update(repr(tuple(raster.grid.transform)).encode())
        return f"pixels:{total.hexdigest()[:16]}"

    @staticmethod
    def count(source: Source, labelling: Labelling) -> LabelCounts:
        counts: dict[int, int] = {}
        with open_raster(source) as raster, open_labels(source, raster, labelling) as labels:
            for window in windows_over(raster.shape, STRIP_ROWS, _COUNTED_COLUMNS):
                targets = labels.read(window)
                if (targets >= 0).any():
                    targets[~raster.valid(window)] = REMOVED
                tally(targets, counts)
            return LabelCounts(Counter(counts), labels.unmatched)

    @staticmethod
    def backbone_class(name: str) -> type[Backbone]:
        return BACKBONES[name if name in BACKBONES else "timm"]

    def backbone(self, settings: Settings, classes: int, fresh: bool) -> Backbone:
        name = str(settings.backbone)
        chosen = BACKBONES["two-paths"] if self.spec.whitening and name not in BACKBONES else self.backbone_class(name)
        return chosen(self.spec.channels, classes, settings, fresh)

    def crops(self, sources: Sequence[Source], labelling: Labelling, scratch: Path | None) -> RasterCrops:
        return RasterCrops(sources, labelling, self.spec, scratch)

    def extent(self, source: Source) -> Extent:
        with open_view(source, self.spec) as view:
            grid, pixels = view.raster.grid, self.spec.cell**2 * view.stretch[0] * view.stretch[1]
        step = (pixels * abs(grid.transform.determinant)) ** 0.5
        area = pixels * (grid.pixel_size[0] * grid.pixel_size[1] if grid.pixel_size else 1)
        on_earth = grid.is_placed and grid.crs and (grid.crs.is_projected or grid.crs.is_geographic)
        crs = grid.crs.to_wkt() if on_earth else None
        return Extent(grid.shape, crs, grid.bounds(), (step, step, step), area, grid.is_placed, grid.orientation != 1)

    def check(self, source: Source, probe: Probe) -> None:
        with open_raster(source, self.spec.bands) as raster:
            check_likeness(raster, self.spec)

    def rim(self, members: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Its outermost cells, since evidence comes from larger patches. A part too thin for a core has no rim."""
        from scipy import ndimage

        rows, columns = (own - own.min() for own in np.divmod(members, shape[1]))
        inside, side = np.zeros((rows.max() + 1, columns.max() + 1), bool), 2 * self.spec.cell + 1
        inside[rows, columns] = True
        core = ndimage.minimum_filter(inside, side, mode="constant")
        return members[(ndimage.maximum_filter(core, side) & ~core)[rows, columns]]

    def predict(self, job: Job) -> Iterator[ResultChunk]:
        return predict_raster(job, self.spec)

    @staticmethod
    def output_names(source: Source, keep_suffix: bool) -> list[str]:
        stem = source.name if keep_suffix else PurePosixPath(source.name).with_suffix("")
        rasters = [f"{stem}.classes.tif", f"{stem}.score.tif"]
        return [*rasters, *(name + GDAL_NOTES for name in rasters)]

    def write(
        self, source: Source, chunks: Iterable[ResultChunk], paths: Sequence[Path], options: OutputOptions
    ) -> None:
        from newfound.rasters.writer import write_rasters

        with open_raster(source) as raster:
            grid = raster.grid
        write_rasters(grid, chunks, paths, options)
