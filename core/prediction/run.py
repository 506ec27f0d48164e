"""Run a prediction. Python, the command line and the algorithm all call `predict`."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from ..baseline.settings import BASELINE
from ..errors import DatasetError, RecipeError, join_names
from ..grid import Array
from ..host import Host, VectorRef
from ..remedies import remedy
from ..report import Report
from ..review.colours import Colour
from ..settings.blocks import Block, values_of
from ..settings.kinds import KeyPath, VectorPath
from ..sources.settings import Region
from ..version import version
from .baseline_model import BaselineModel, without_export
from .channels import ChannelReader
from .checkpoint import open_checkpoint
from .decoder import Decoder
from .engine import Engine
from .imagery import Scene, open_scenes
from .maps import MapDecoder
from .models import CallableModel, Model
from .neighbours import join_neighbours
from .objects.decoder import ObjectDecoder
from .onnx_model import OnnxModel, is_ultralytics
from .other_imagery import ImageryChoice
from .settings import FEATURES_SUFFIX, RASTER_SUFFIXES, PredictOptions
from .training import Training
from .ultralytics import Detector, adapt_ultralytics

ModelChoice = str | os.PathLike[str] | Callable[[Array], Any] | Model
AreaChoice = str | os.PathLike[str] | Mapping[str, Any] | VectorRef | Region | None

REPLACE = remedy(
    cli="--overwrite", python="overwrite=True", algorithm="OVERWRITE", dock="'Replace'"
)


class OutputExistsError(DatasetError):
    """The output would replace a file, and the user has not asked for that."""


class Prediction(NamedTuple):
    """A finished prediction. It can be used as the path of its output."""

    path: Path
    paths: list[Path]  # the files, of which a folder has one for each site
    classes: dict[int, str]
    colours: dict[int, Colour]
    features: int | None  # their number; None for a raster
    lines: list[str]
    warnings: list[str]

    def __fspath__(self) -> str:
        return str(self.path)


def predict(
    dataset: Path,
    model: ModelChoice,
    out: Path,
    user_options: Mapping[str, Any],
    host: Host,
    *,
    imagery: ImageryChoice = None,
    area: AreaChoice = None,
    overwrite: bool = False,
) -> Prediction:
    """Predict, or resume an interrupted prediction. `user_options` are `PredictOptions` keys."""
    options = Block(PredictOptions).parse(dict(user_options), KeyPath("", Path.cwd()))
    out, region, report = out.expanduser().resolve(), _region(area), Report()
    training = Training.open(dataset.expanduser(), host)
    training = without_export(training) if model == BASELINE else training
    _check_output_name(out, training, imagery)
    if out.suffix:
        _require_replaceable([out], overwrite=overwrite)
    with closing(open_model(model, training, host)) as opened:
        options = opened.adapt(options)
        decoder = decoder_class(training, opened).create(training, opened, options, out)
        channels = ChannelReader.for_model(training, opened, options.normalize)
        scenes = open_scenes(training, imagery, region, host, report)
        if out.suffix:  # a folder gets a file for each site
            scenes = join_neighbours(scenes, training.patch_size)
        decoder.check_scenes(scenes)
        paths = decoder.output_paths(scenes)
        _require_no_input(paths, training, scenes, region)
        _require_replaceable(paths, overwrite=overwrite)
        engine = Engine(scenes, channels, decoder)
        images = engine.sample(host)
        outputs = decoder.run_model(images)
        decoder.check_outputs(outputs, len(images))
        digest = _job_digest(engine, decoder.as_numbers(outputs, len(images)))
        with open_checkpoint(out, digest) as checkpoint:
            lines = ["Resumed an interrupted prediction."] if checkpoint.has_parts else []
            results = engine.run(checkpoint, host)
            _require_replaceable(paths, overwrite=overwrite)
            written = decoder.write(results, host)
    lines += opened.describe()
    return Prediction(
        out,
        written.paths,
        training.classes,
        training.colours,
        written.features,
        lines + written.lines,
        [*report.warnings, *written.warnings],
    )


def open_model(model: ModelChoice, training: Training, host: Host) -> Model:
    if isinstance(model, Model):
        return model
    if model == BASELINE:
        return BaselineModel(training, host)
    if isinstance(model, str | os.PathLike):
        with ExitStack() as on_error:
            opened = on_error.enter_context(closing(OnnxModel(Path(model).expanduser(), host)))
            adapted = (
                adapt_ultralytics(opened, training) if is_ultralytics(opened.metadata) else opened
            )
            on_error.pop_all()
        return adapted
    if callable(model):
        return CallableModel(model)
    raise RecipeError("The model must be the path of an ONNX file, or a function.")


def decoder_class(training: Training, model: Model) -> type[Decoder]:
    return ObjectDecoder if training.task.has_objects or isinstance(model, Detector) else MapDecoder


def _region(area: AreaChoice) -> Region | None:
    if area is None or isinstance(area, Region):
        return area
    key_path = KeyPath("area", Path.cwd())
    if isinstance(area, Mapping):
        region: Region = Block(Region).parse(dict(area), key_path)
        return region
    if isinstance(area, VectorRef):
        return Region(path=area)
    return Region(path=VectorPath().parse(os.fspath(area), key_path))


def _check_output_name(out: Path, training: Training, imagery: ImageryChoice) -> None:
    has_sites = training.collection and not training.collection.is_single and not imagery
    if out.suffix.lower() in (*RASTER_SUFFIXES, FEATURES_SUFFIX):
        if out.is_dir():
            raise RecipeError(f"{out} is a folder. Choose another name for the output.")
    elif out.suffix or not has_sites:
        raise RecipeError(
            f"The output {out.name} must end in .tif for a raster, or in .gpkg for features."
        )


def _require_replaceable(paths: Sequence[Path], *, overwrite: bool) -> None:
    # An empty file is one that a program has only reserved.
    existing = [path for path in paths if path.is_file() and path.stat().st_size]
    if existing and not overwrite:
        raise OutputExistsError(
            f"{join_names(existing, 3)} already exists. Choose another name, or replace it with "
            + REPLACE
            + "."
        )


def _require_no_input(
    paths: Sequence[Path], training: Training, scenes: Sequence[Scene], region: Region | None
) -> None:
    """Raise if the output would replace the imagery, the area or a file of the dataset."""
    if not (existing := list(filter(Path.is_file, paths))):
        return
    parts = (part for scene in scenes for s in scene.sources for part in s.profile.part_files)
    inputs = {path for part in parts for path in part} | training.input_files()
    inputs |= {region.path.path} if region and region.path else set()
    resolved = {path.resolve() for path in inputs}
    for path in existing:
        if path in resolved:
            raise RecipeError(f"{path} is one of the inputs. Choose another name for the output.")


def _job_digest(engine: Engine, sample_outputs: list[Array]) -> str:
    """Return a digest of all that the saved parts depend on."""
    decoder, channels, sha256 = engine.decoder, engine.channels, hashlib.sha256()
    facts: list[Any] = [version(), decoder.classes, decoder.size, engine.block_side]
    facts += [decoder.model.name, decoder.model.identity, channels.channels, channels.normalize]
    facts += [values_of(decoder.options) | {"batch_size": None}]
    arrays = [channels.mean, channels.std, *([] if decoder.model.identity else sample_outputs)]
    facts += [scene.identity() for scene in engine.scenes]
    for data in (ascii(facts).encode(), *(array.tobytes() for array in arrays)):
        sha256.update(data)
    return sha256.hexdigest()[:16]
