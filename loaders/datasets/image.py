"""Images, wherever they are kept, as a torch Dataset."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from torch.utils.data import Dataset

from .. import current_sample, sources
from ..checks import whole_number
from ..codecs import any_format
from ..codecs.range_survey import RangeSurvey
from ..errors import BadImageError
from ..migrations import pickles
from ..pipeline.augment import Augment
from ..pipeline.compiled import CompiledTransform
from ..pipeline.preprocess import Preprocess, checked_decode
from ..pipeline.readers.preprocess import pipeline_of
from ..pipeline.renderer import Renderer
from ..sources import targets
from ..sources.classes import checked_names
from ..sources.local import LocalFiles
from ..sources.read_ahead import drop_download
from ..sources.source import Column, Item, Wanted
from ..sources.urls import shown
from ..stores.downloads import DownloadCache
from .fields import fields_at


class ImageDataset(Dataset[tuple[Any, ...]]):
    """A list of (image, label) pairs, read from files on demand. It also works inside a plain DataLoader.

    Args:
        source: a folder, whose subfolders are its classes; a list of paths, or a text file that lists them; tar, zip,
            Parquet or Arrow files, by name, pattern or list; a CSV, TSV or JSON Lines manifest; a DataFrame or a
            Hugging Face Dataset; or a list of encoded images. Files may be at s3://, http(s):// or hf:// addresses.
        preprocess: how pictures become tensors.
        augment: random crops and flips, on top of `preprocess`.
        transform: your own callable on the upright RGB PIL image, in place of the other two. `loaders.compile`
            makes a torchvision or timm pipeline several times faster.
        classes: the class names in label order, such as another split's `classes`. A subfolder or value that is not
            among them is an error.
        image: the column, or the ending of the member, that holds the picture or names its file.
        label: the column or member with the target. A list of them gives a row of numbers for each image.
        fields: other columns or members. A sample then has a dict of them after its label, and a Batch has
            `batch.fields[name]`.
        root: where a manifest's or list's relative paths start: a folder, an address or an archive.
        cache_size: the most bytes of remote images to keep on the local disk. By default none are kept.
        encoding: the encoding, such as "gbk", of a manifest or list that has no byte order mark and is not UTF-8, and
            of the names in a zip that does not state theirs.
        exif, alpha, value_range: how a file becomes the image that `transform` gets, as in `Preprocess`.

    Attributes:
        paths: each image's path, or its name within its container.
        labels: each image's target, as a NumPy array of int64, where -1 is none, or of float32. You may assign your
            own: whole numbers, floats, names, or a row of numbers for each image.
        classes: each label's name.
    """

    def __init__(
        self,
        source: Any,
        preprocess: Preprocess | None = None,
        *,
        augment: Augment | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
        classes: Iterable[str] | None = None,
        image: str | None = None,
        label: str | Iterable[str] | None = None,
        fields: str | Iterable[str] = (),
        root: str | os.PathLike[str] | None = None,
        cache_size: int | None = None,
        encoding: str | None = None,
        exif: bool = True,
        alpha: Literal["white", "drop"] = "white",
        value_range: Sequence[float] | None = None,
    ) -> None:
        if not isinstance(preprocess, Preprocess | None):
            raise _wrong_type("preprocess", "a Preprocess, such as Preprocess(224)", preprocess)
        if not isinstance(augment, Augment | None):
            raise _wrong_type("augment", "an Augment, such as Augment(flip=True)", augment)
        if transform is not None and not callable(transform):
            raise _wrong_type("transform", "a callable, such as a Compose", transform)
        if transform is not None and (preprocess or augment):
            raise ValueError("transform takes the place of preprocess and augment. Give one or the other.")
        if augment and not preprocess:
            raise ValueError("augment needs a preprocess, which gives the output's size.")
        if not isinstance(image, str | None):
            raise TypeError(f"image must be the name of a column or member, not {image!r}.")
        decode = checked_decode(exif, alpha, value_range)
        if preprocess and decode != any_format.UPRIGHT:
            raise ValueError("exif, alpha and value_range go beside transform. With a Preprocess, pass them to that.")
        wanted = Wanted(
            classes=None if classes is None else checked_names(classes),
            image=image,
            label=label if isinstance(label, str | None) else _names("label", label) or None,
            fields=_names("fields", fields or ()),
            root=None if root is None else os.path.expanduser(root),
            downloads=None if cache_size is None else _downloads(source, root, cache_size),
            encoding=encoding,
        )
        self._source, self._labels, self.classes, doubts, columns = sources.find(source, wanted)
        self._fields: Mapping[str, Column] = dict(columns)
        self._decode = replace(decode, survey=RangeSurvey(self._source))
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        self.preprocess = preprocess
        self.augment = augment
        self.transform = transform

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(pickles.image_dataset(state))

    @property
    def paths(self) -> Sequence[str]:
        return self._source.names

    @paths.setter
    def paths(self, paths: Sequence[str]) -> None:
        self._source, self._fields = LocalFiles(paths), {}  # the fields were those of the images before
        self._decode = replace(self._decode, survey=RangeSurvey(self._source))

    @property
    def labels(self) -> np.ndarray:
        return self._labels

    @labels.setter
    def labels(self, labels: ArrayLike) -> None:
        try:
            array = np.asarray(labels)
        except ValueError:
            raise ValueError("labels must be names, numbers, or rows of numbers that are all as long.") from None
        if array.shape[:1] != (len(self),):
            raise ValueError(
                f"labels must be {len(self)} whole numbers, floats, names or rows, one for each image, not "
                f"{array.dtype} {list(array.shape)}."
            )
        if array.dtype.kind in "iubf":
            self._labels = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
            return
        # NumPy would turn a NaN among names into the name "nan".
        values = np.asarray(labels, object).tolist()
        self._labels, self.classes, doubts = targets.of_values(values, "The labels", self.classes or None)
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self._render(self._source[index]), as_target(self.labels[index]), *fields_at(self._fields, index)

    def _render(self, item: Item) -> Any:
        if not (self.preprocess or isinstance(self.transform, CompiledTransform)):
            try:
                image = any_format.decode(item.name, item.read(), self._decode)
            except BadImageError:
                drop_download(item)
                raise
            return image if self.transform is None else self.transform(image)
        renderer = self._renderer(current_sample.decoder(), self._decode.survey)
        # Equal recipes over the same file, or one data set twice, must give different views.
        keys = id(self), (item.name, self.preprocess, self.augment)
        return renderer.tensor(
            item, current_sample.draws_for(keys) if renderer.pipeline.is_random else current_sample.draws()
        )

    def _renderer(self, decoder: str, survey: Callable[[], bool] | None) -> Renderer:
        """With a Preprocess, which `decoder` applies to, or with a compiled transform."""
        if self.preprocess:
            return Renderer(pipeline_of(self.preprocess, self.augment), self.preprocess._decode_with(survey), decoder)
        assert isinstance(self.transform, CompiledTransform)
        return self.transform._renderer_for(replace(self._decode, survey=survey))

    def _making(self) -> tuple[Any, ...]:
        """All that turns a file into an image."""
        return self.preprocess, self.augment, self.transform, self._decode


def renderers_of(parts: Sequence[ImageDataset], decoder: str) -> list[Renderer]:
    """For data sets that are loaded together. Those that are alike share one."""
    survey = parts[0]._decode.survey if len(parts) == 1 else RangeSurvey(*(part._source for part in parts))
    renderers = {part._making(): part._renderer(decoder, survey) for part in parts}
    return [renderers[part._making()] for part in parts]


def as_target(label: Any) -> Any:
    """A row or a float stays NumPy's, so that it is collated as float32."""
    return label.copy() if label.ndim or label.dtype.kind == "f" else int(label)


def _wrong_type(argument: str, wanted: str, given: object) -> TypeError:
    """The three arguments that make an image are easily mixed up, so it says where the value belongs."""
    if isinstance(given, Preprocess | Augment):
        fix = f" Pass it as {'preprocess' if isinstance(given, Preprocess) else 'augment'}=."
    else:
        fix = " Pass a callable as transform=, and use loaders.compile to speed it up." if callable(given) else ""
    return TypeError(f"{argument} must be {wanted}, not {type(given).__name__}.{fix}")


def _names(argument: str, given: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if wrong := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"{argument} must name columns or members, not {wrong[0]!r}. Assign values to data.labels.")
    return names


def _downloads(source: Any, root: Any, size: int) -> DownloadCache:
    first = source[0] if isinstance(source, Sequence) and not isinstance(source, str) and source else source
    places = [shown(os.fspath(place)) for place in (first, root) if isinstance(place, str | os.PathLike)]
    return DownloadCache(" ".join(places), whole_number("cache_size", size, 1))
