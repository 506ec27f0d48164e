"""What the form calls the tasks, the recipe's settings and their choices."""

from ..widgets import tr


def task_titles() -> dict[str, str]:
    return {
        "segmentation": tr("Segmentation: a class per pixel"),
        "detection": tr("Detection: a box per object"),
        "instance": tr("Instances: a mask per object"),
        "classification": tr("Classification: classes per patch"),
        "change": tr("Change: before and after"),
        "regression": tr("Regression: a number per pixel"),
    }


def patch_titles() -> dict[str, str]:
    """The settings that are always in sight. A name is a block and one of its keys."""
    return {
        "classification.mode": tr("Classes per patch"),
        "classification.min_fraction": tr("Least share of a class"),
        "sampler.patch_size": tr("Size in pixels"),
        "sampler.stride": tr("Stride"),
        "split.strategy": tr("Split"),
    }


def folded_titles() -> dict[str, dict[str, str]]:
    """The other settings, by the title of their group."""
    return {
        tr("Placing and filtering"): {
            "sampler.mode": tr("Placement"),
            "sampler.random_count": tr("Random patches"),
            "sampler.random_seed": tr("Random seed"),
            "sampler.edge_strategy": tr("At the edge"),
            "sampler.pad_mode": tr("Padding"),
            "sampler.max_empty_ratio": tr("Most missing share"),
            "sampler.min_label_ratio": tr("Least label share"),
            "sampler.background_ratio": tr("Most without labels"),
            "sampler.origin": tr("A patch's corner (x, y)"),
            "sampler.drop_unannotated": tr("Drop patches that are all ignored"),
            "recipe.allow_empty": tr("Accept an empty result"),
        },
        tr("Splitting"): {
            "split.test_ratio": tr("Share for test"),
            "split.val_ratio": tr("Share of the rest for val"),
            "split.gap": tr("Gap in metres"),
            "split.folds": tr("Folds"),
            "split.seed": tr("Seed"),
            "split.block_size": tr("Block size in pixels"),
            "region.name_field": tr("Field naming the regions"),
            "split.labeled_ratios": tr("Labelled shares"),
            "split.sample_limit": tr("Split at most"),
        },
        tr("More about imagery"): {
            "grid.resolution": tr("Warp to pixels of (m)"),
            "grid.crs": tr("Warp to CRS"),
            "imagery.resampling": tr("Resampling"),
            "stretch.percentiles": tr("Stretch percentiles"),
            "stretch.min": tr("Or stretch from"),
            "stretch.max": tr("Stretch to"),
            "file.nodata": tr("NoData"),
            "file.ignore_values": tr("Also missing"),
            "file.overview": tr("Overview"),
            "file.crs": tr("Assume CRS"),
            "file.expand_palette": tr("Write a palette as RGB"),
            "web.policy": tr("If tiles fail"),
            "web.max_failed_ratio": tr("Most failed share"),
            "web.credit": tr("Credit"),
            "archive.sensor": tr("Sensor"),
            "archive.start": tr("Not before"),
            "archive.end": tr("Not after"),
            "archive.mask_clouds": tr("Treat cloud as missing"),
            "archive.step": tr("Time stack by"),
            "archive.min_valid_steps": tr("Fewest clear steps"),
            "archive.fill": tr("Fill gaps"),
            "archive.mark_gaps": tr("Add bands that mark the gaps"),
            "imagery.chunk_rows": tr("Rows per chunk"),
        },
        tr("More about labels"): {
            "detection.min_visible": tr("Least visible share"),
            "detection.min_box_pixels": tr("Shortest box side"),
            "detection.formats": tr("Formats"),
            "instance.min_visible": tr("Least visible share"),
            "instance.min_area": tr("Fewest pixels"),
            "instance.id_mask": tr("Also write ID masks"),
            "classification.empty": tr("Patches without a class"),
            "change.change_value": tr("Mask value of a change"),
            "regression.background": tr("Value between features"),
            "vector.unmapped": tr("Skipped classes count as"),
            "vector.multipart": tr("Parts that lie apart are"),
            "vector.without_width": tr("Lines and points without a width"),
            "region.clip": tr("Ground outside the area is unknown"),
            "vector.all_touched": tr("Fill every pixel that is touched"),
            "vector.ignore_index": tr("Ignore value"),
            "vector.id_field": tr("ID field"),
            "vector.crs": tr("Assume CRS"),
            "vector.encoding": tr("Text encoding"),
            "vector.credit": tr("Credit"),
            "raster.band": tr("Band"),
            "raster.unmapped": tr("Skipped classes count as"),
            "raster.nodata": tr("NoData"),
            "raster.ignore_values": tr("Also ignored"),
            "raster.ignore_index": tr("Ignore value"),
            "raster.crs": tr("Assume CRS"),
            "continuous.band": tr("Band"),
            "continuous.nodata": tr("NoData"),
            "continuous.scale": tr("Scale"),
            "continuous.offset": tr("Offset"),
            "continuous.valid_min": tr("Lowest valid"),
            "continuous.valid_max": tr("Highest valid"),
            "continuous.crs": tr("Assume CRS"),
        },
        tr("Files"): {
            "writer.mask_format": tr("Mask format"),
            "writer.jpg_quality": tr("JPEG quality"),
            "writer.jpg_subsampling": tr("JPEG colour"),
            "writer.world_files": tr("Write world files"),
            "writer.footprints": tr("Write patches.geojson"),
        },
    }


def choice_titles() -> dict[str, str]:
    """A choice that is not here goes by its name in the recipe. A setting's own title wins."""
    return {
        "grid": tr("A regular grid"),
        "random": tr("At random"),
        "features": tr("Around each feature"),
        "pad": tr("Pad the patch"),
        "drop": tr("Drop the patch"),
        "shift": tr("Shift the patch inside"),
        "zero": tr("Blank"),
        "reflect": tr("Mirrored"),
        "sampler.pad_mode.imagery": tr("The imagery that is there"),
        "vector.unmapped.auto": tr("Background; no class is ignored"),
        "vector.multipart.separate": tr("Separate objects"),
        "vector.multipart.together": tr("One object"),
        "vector.without_width.refuse": tr("Stop the run"),
        "balanced": tr("Blocks, balanced by class"),
        "spatial": tr("Blocks, at random"),
        "stratified": tr("Single patches, by class"),
        "region": tr("By the area's polygons"),
        "none": tr("None"),
        "single": tr("One"),
        "multi": tr("Several"),
        "skip": tr("Skip"),
        "background": tr("Background"),
        "ignore": tr("Ignored"),
        "lenient": tr("Go on, if they are few"),
        "strict": tr("Stop"),
        "web.policy.ignore": tr("Go on"),
        "mosaic": tr("One mosaic"),
        "separate": tr("A file for each"),
        "stacked": tr("All bands in one file"),
    }
