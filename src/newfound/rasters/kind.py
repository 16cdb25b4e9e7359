"""Rasters behind the `Kind` interface."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self

from newfound.core.backbone import Backbone
from newfound.core.classes import Labelling
from newfound.core.kind import Block, Job, Kind, Layout, Style, tally
from newfound.core.settings import Settings
from newfound.core.source import Source
from newfound.rasters.backbones import BACKBONES
from newfound.rasters.crops import RasterCrops
from newfound.rasters.labels import open_labels
from newfound.rasters.raster import BLOCK_ROWS, Window, open_raster
from newfound.rasters.recipe import RasterRecipe, check_range, choose_recipe, open_view
from newfound.rasters.windows import predict_raster


class Rasters(Kind):
    name = "rasters"
    default_backbone = "mobilenetv4_conv_small.e2400_r224_in1k"
    default_batch = 8
    steps_per_root_crop = 30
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
                "crs": raster.crs.to_string() if raster.crs else None,
                "pixel_metres": raster.pixel_size,
                "bounds": raster.bounds(),
            }

    @staticmethod
    def count(source: Source, labelling: Labelling) -> dict[int, int]:
        counts: dict[int, int] = {}
        with open_raster(source) as raster, open_labels(source, raster, labelling) as labels:
            rows, columns = raster.shape
            for top in range(0, rows, BLOCK_ROWS):
                tally(labels.read(Window(0, top, columns, min(BLOCK_ROWS, rows - top))), counts)
        return counts

    def backbone(self, settings: Settings, classes: int, fresh: bool) -> Backbone:
        name = str(settings.backbone)
        return BACKBONES[name if name in BACKBONES else "timm"](len(self.recipe.used), classes, settings, fresh)

    def crops(self, sources: Sequence[Source], labelling: Labelling, scratch: Path | None) -> RasterCrops:
        return RasterCrops(sources, labelling, self.recipe, scratch)

    def layout(self, source: Source) -> Layout:
        with open_view(source, self.recipe) as view:
            raster, pixels = view.raster, self.recipe.cell**2 * view.stretch[0] * view.stretch[1]
            check_range(raster, self.recipe)
            west, south, east, north = raster.bounds()
            bounds = (west, -north, east, -south) if raster.transform.is_identity else (west, south, east, north)
            step = (pixels * abs(raster.transform.determinant)) ** 0.5
            area = pixels * (raster.pixel_size[0] * raster.pixel_size[1] if raster.pixel_size else 1)
            crs = raster.crs.to_wkt() if raster.crs else None
            return Layout(raster.shape, crs, bounds, (step, step, step), area)

    def predict(self, job: Job) -> Iterator[Block]:
        return predict_raster(job, self.recipe)

    @staticmethod
    def output_names(name: str, keep_suffix: bool) -> list[str]:
        stem = name if keep_suffix else PurePosixPath(name).with_suffix("")
        return [f"{stem}.classes.tif", f"{stem}.score.tif", f"{stem}.classes.tif.aux.xml"]

    def write(self, source: Source, blocks: Iterable[Block], paths: Sequence[Path], style: Style) -> None:
        from newfound.rasters.writer import write_rasters

        with open_raster(source) as raster:
            write_rasters(raster, blocks, paths, style)
