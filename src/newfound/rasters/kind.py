"""Rasters behind the `Kind` interface."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self

from newfound.core.backbone import Backbone
from newfound.core.classes import REMOVED, Labelling
from newfound.core.kind import Block, Job, Kind, LabelCounts, Layout, Probe, Style, tally
from newfound.core.settings import Settings
from newfound.core.side_files import GDAL_NOTES
from newfound.core.source import Source
from newfound.rasters.backbones import BACKBONES
from newfound.rasters.crops import RasterCrops
from newfound.rasters.labels import open_labels
from newfound.rasters.likeness import check_likeness
from newfound.rasters.opening import further_files, open_raster
from newfound.rasters.raster import BLOCK_ROWS, windows_over
from newfound.rasters.recipe import RasterRecipe, choose_recipe, open_view
from newfound.rasters.windows import predict_raster

_COUNTED_COLUMNS = 1 << 14  # at a time


class Rasters(Kind):
    name = "rasters"
    default_backbone = "mobilenetv4_conv_small.e2400_r224_in1k"
    default_batch = 8
    steps_per_root_crop = 30
    elements = "pixels"
    likely_causes = (
        "other bands or another order of them, another sensor, season or pixel size, or fill values (--nodata)"
    )
    Recipe = RasterRecipe
    recipe: RasterRecipe

    @classmethod
    def survey(cls, sources: Sequence[Source], labelling: Labelling, settings: Settings) -> Self:
        return cls(choose_recipe(sources, labelling, settings.inputs).model_dump())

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
    def count(source: Source, labelling: Labelling) -> LabelCounts:
        counts: dict[int, int] = {}
        with open_raster(source) as raster, open_labels(source, raster, labelling) as labels:
            for window in windows_over(raster.shape, BLOCK_ROWS, _COUNTED_COLUMNS):
                targets = labels.read(window)
                if (targets >= 0).any():
                    targets[~raster.valid(window)] = REMOVED
                tally(targets, counts)
            return LabelCounts(Counter(counts), labels.unmatched)

    def backbone(self, settings: Settings, classes: int, fresh: bool) -> Backbone:
        name = str(settings.backbone)
        return BACKBONES[name if name in BACKBONES else "timm"](len(self.recipe.used), classes, settings, fresh)

    def crops(self, sources: Sequence[Source], labelling: Labelling, scratch: Path | None) -> RasterCrops:
        return RasterCrops(sources, labelling, self.recipe, scratch)

    def layout(self, source: Source) -> Layout:
        with open_view(source, self.recipe) as view:
            grid, pixels = view.raster.grid, self.recipe.cell**2 * view.stretch[0] * view.stretch[1]
        step = (pixels * abs(grid.transform.determinant)) ** 0.5
        area = pixels * (grid.pixel_size[0] * grid.pixel_size[1] if grid.pixel_size else 1)
        on_earth = grid.is_placed and grid.crs and (grid.crs.is_projected or grid.crs.is_geographic)
        crs = grid.crs.to_wkt() if on_earth else None
        return Layout(grid.shape, crs, grid.bounds(), (step, step, step), area, grid.is_placed, grid.orientation != 1)

    def check(self, source: Source, probe: Probe) -> None:
        with open_raster(source, self.recipe.bands) as raster:
            check_likeness(raster, self.recipe)

    def predict(self, job: Job) -> Iterator[Block]:
        return predict_raster(job, self.recipe)

    @staticmethod
    def output_names(source: Source, keep_suffix: bool) -> list[str]:
        stem = source.name if keep_suffix else PurePosixPath(source.name).with_suffix("")
        rasters = [f"{stem}.classes.tif", f"{stem}.score.tif"]
        return [*rasters, *(name + GDAL_NOTES for name in rasters)]

    def write(self, source: Source, blocks: Iterable[Block], paths: Sequence[Path], style: Style) -> None:
        from newfound.rasters.writer import write_rasters

        with open_raster(source) as raster:
            grid = raster.grid
        write_rasters(grid, blocks, paths, style)
