"""The one way from `bench` into the library's private modules. Nothing here is public."""

from . import cache_contents, devices, native
from .checks import one_of, whole_number
from .codecs import DECODERS
from .codecs.pictures import decode_only, is_decoded_natively
from .contracts import as_array
from .cpus import cgroups, default_workers, usable_cpus
from .create.loader import expect_missing_files
from .create.strategies import STRATEGIES
from .dataloader.fast_path import FastPath
from .datasets.wrappers import layers
from .detection import data_yaml
from .detection.label_files import label_file
from .devices.vendors import VENDORS
from .draws import SeededDraws
from .errors import Skipped, UnknownRangeError
from .features import comparison
from .features.fingerprint import of_module
from .features.model_code import of_code
from .migrations.misread import may_have_been_misread
from .migrations.resizes import earlier_images
from .native import decodes_jpeg, instructions
from .options import MAX_PREFETCH, MAX_WORKERS
from .pipeline.preprocess import PADDING, height_and_width
from .pipeline.readers.preprocess import fitted, pipeline_of, size_with_margin
from .pipeline.renderer import Renderer
from .seeds import seed_globals
from .sources import find
from .sources.directories import is_loose
from .sources.local import LocalFile
from .sources.paths import Paths
from .sources.picked import ItemName, item_at, picks
from .sources.text_file import read_text
from .sources.urls import absolute, is_url, shown
from .stores.folder import NO_ROOM
