"""Time trials in a process that outlives them, so that the encoder is built once. A dead process is replaced."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager

from ..measure.build_loader import kind_of
from ..measure.cases import GPU_DECODERS
from ..measure.row_process import RowError, RowProcess
from ..measure.workload import Case, Workload
from ..results.schema import EQUIVALENT_LEVELS, Row, Window
from ..system.processes import die_first
from .deadline import OUT_OF_TIME, alarm
from .limits import MIB
from .trial import Figures, TrialFailed


class Timing:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._process: RowProcess | None = None
        self._warm: set[int] = set()
        self._distances: dict[str, float] = {}  # from the reference's pixels, for GPU decoders and users' loaders

    def windows(self, case: Case, images: int, deadline: float) -> Generator[Window]:
        """Timed epochs without end, feeding the encoder if there is one."""
        fed = self.workload.encoder.name != "none"
        with self.until(deadline) as process:
            if (case.loader in GPU_DECODERS or kind_of(case.loader) == "user") and case.loader not in self._distances:
                self._distances[case.loader] = process.pixel_distance(case) or 0.0
            if (distance := self._distances.get(case.loader, 0)) > EQUIVALENT_LEVELS:
                raise TrialFailed(f"its pixels are {distance:.2f} levels from the reference")
            if fed:
                self._warm_up(process, case.batch_size)
            process.prepare(case, images, fed=fed)
        while True:
            with self.until(deadline) as process:
                window = process.window(fed=fed)
            yield window

    def encoder_rate(self, batch_size: int, deadline: float) -> float:
        """Images a second, on a batch that is already on the device."""
        with self.until(deadline) as process:
            self._warm_up(process, batch_size)
            return process.encoder_window(batch_size, 1).rate

    @contextmanager
    def until(self, deadline: float) -> Iterator[RowProcess]:
        """The process, which is killed at the deadline. Whatever goes wrong in it is a TrialFailed."""
        if self._process is None or not self._process.alive:
            self._process, self._warm = RowProcess(self.workload), set()
            die_first(self._process.pid)
        with alarm(deadline, self._process.kill) as rang:
            try:
                yield self._process
            except RowError as error:
                self.close()  # what a failure leaves behind, such as a full device, must not count against the next
                raise TrialFailed(OUT_OF_TIME if rang.is_set() else str(error)) from None
        if rang.is_set():
            self.close()
            raise TrialFailed(OUT_OF_TIME)

    def close(self) -> None:
        if self._process:
            self._process.close()

    def _warm_up(self, process: RowProcess, batch_size: int) -> None:
        if batch_size not in self._warm:
            process.reference_features(batch_size)
            self._warm.add(batch_size)


def figures_of(windows: Sequence[Window]) -> Figures:
    """Rates are medians, memory is the peak and mAP is the latest. What was not measured is left out."""
    row, last = Row(loader="", batch_size=0, num_workers=0, fed=list(windows)), windows[-1]
    figures = {
        "throughput": row.encoder_images_per_second,
        "joules_per_image": row.joules_per_image,
        "memory": row.memory_bytes and row.memory_bytes / MIB,
        "mAP": last.map50_95,
        "mAP50": last.map50,
    }
    return {name: value for name, value in figures.items() if value is not None}
