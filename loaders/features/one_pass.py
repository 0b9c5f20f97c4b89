"""One pass of the feature cache over a loader's epoch. No entry is served before some like it were computed again.

the probe, and a few hits from all over the data set --> model --> the variant, whose entries are used
planned batches --> look up --> first hits of their kind? --> model --> equal: out
                       ^                                          +---> not: use those entries no more
                       +--------------------------------------------------------+
"""

from __future__ import annotations

import os
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from .. import seeds
from ..contracts import Load, Loaded, Task
from ..migrations import caches as migrations
from ..stores.table import Table
from . import codec, digests, model_code
from .attributes import Attributes
from .behaviour import Behaviour
from .digests import Contents
from .encoding import Encoding
from .lookahead import Lookahead, Step
from .variants import Variants

ENTRIES = "entries"  # the folder of that table
ENTRY, TITLE = b"e", b"t"  # what a key among the entries begins with; a variant's id follows
MOST_UNCONFIRMED = 16_384  # entries that are stored before the model is tried on the probe again
CANDIDATES = 3  # images that are looked up for each sample, since not all may be cached


class Tables(NamedTuple):
    entries: Table
    digests: Table
    variants: Table


class Pass:
    """`trim` is given the prefixes of the keys that are in use, whenever the cache may have grown."""

    def __init__(
        self, encoding: Encoding, tables: Tables, load: Load, batch_size: int, trim: Callable[[list[bytes]], None]
    ) -> None:
        self._encoding, self._tables, self._load, self._batch_size = encoding, tables, load, batch_size
        self._trim = trim
        self._variants = Variants(tables.variants, encoding.fingerprint)
        self._behaviour = Behaviour(encoding, self._variants, batch_size)
        self._older = migrations.older_features(tables.entries, ENTRY, encoding.fingerprint, encoding.without_code)
        self._verified: set[bytes] = set()  # prefixes
        self._unconfirmed: list[bytes] = []  # keys that were stored since the model was last tried
        self._modules = model_code.modules_of(encoding.model)
        self._attributes = Attributes(self._modules)

    def steps(self, planned: Iterator[tuple[Task, Contents]], epoch: int) -> Iterator[Step]:
        owed: deque[tuple[Task, Contents]] = deque()  # looked up, and not yet served
        following = next(planned, None)

        def look_up() -> Iterator[Step]:
            nonlocal following
            yield from (self._look_up(*each) for each in list(owed))
            while following:
                owed.append(following)
                following = next(planned, None)
                yield self._look_up(*owed[-1])

        if self._variants.known:
            self._verify(*self._samples(epoch))
        self._trim(self._prefixes)
        while owed or following:
            for step in Lookahead(look_up(), self._load, self._compute, self._batch_size):
                if not self._admit(step):
                    break
                owed.popleft()
                if self._unconfirmed and not (owed or following):
                    self._confirm()
                yield step

    def leave(self) -> None:
        """For a pass that the user has left early. A model that has other weights by now can no longer be asked."""
        if self._unconfirmed:
            with suppress(ValueError):
                self._confirm()

    @property
    def _own(self) -> bytes | None:
        variant = self._behaviour.variant
        return ENTRY + variant.id if variant else None

    @property
    def _prefixes(self) -> list[bytes]:
        return [self._own, *self._older] if self._own else self._older

    def _look_up(self, task: Task, contents: Contents) -> Step:
        rows: list[codec.Row | None] = [None] * len(contents)
        places = {}
        for prefix in self._prefixes:
            wanted = [None if row else content for row, content in zip(rows, contents, strict=True)]
            if found := self._rows(prefix, wanted):
                places[prefix] = list(found)
                for at, row in found.items():
                    rows[at] = row
        return Step(task, contents, rows, places)

    def _rows(self, prefix: bytes, contents: Contents) -> dict[int, codec.Row]:
        keys = {at: prefix + content.md5 for at, content in enumerate(contents) if content}
        found = self._tables.entries.get(list(keys.values()))
        rows = {at: row for at, key in keys.items() if (row := codec.unpack(found.get(key)))}
        if prefix in self._older:
            items = {at: content.item for at in rows if (content := contents[at])}
            return {at: rows[at] for at in migrations.rightly_read(items)}
        return rows

    def _admit(self, step: Step) -> bool:
        """Whether its hits may be served. If not, it and all later steps must be looked up again."""
        self._notice_changes()
        for prefix, places in step.places.items():
            if prefix not in self._verified:
                places = _spread(places, self._behaviour.samples)
                task = Task([step.task.indices[at] for at in places], step.task.epoch)
                self._verify(task, [step.contents[at] for at in places], prefix)
            if prefix not in self._prefixes:
                return False
        for prefix in self._older:
            self._take_over(prefix, step)
        return True

    def _samples(self, epoch: int) -> tuple[Task, Contents]:
        """A cached image from each part of the data set, and others in every pass."""
        source, count = self._encoding.source, self._behaviour.samples
        draw, parts = random.Random(os.urandom(8)), _parts(range(source.size), count)
        candidates = [draw.sample(part, min(CANDIDATES, len(part))) for part in parts]
        indices = [index for some in candidates for index in some]
        contents = digests.remembered(source.items(indices)[1], self._tables.digests)
        cached = {
            indices[at]: contents[at] for each in self._variants.known for at in self._rows(ENTRY + each.id, contents)
        }
        chosen = [index for some in candidates for index in [each for each in some if each in cached][:1]]
        return Task(chosen, epoch), [cached[index] for index in chosen]

    def _verify(self, task: Task, contents: Contents, prefix: bytes | None = None) -> None:
        """Encode these images, and compare them with the entries under `prefix`, or else with the variant's own."""
        images, behaviour = None, self._behaviour
        if task.indices:
            self._encoding.check_dataset()
            (loaded,) = self._load(iter([task]))
            contents = [each if each and each.unchanged() else None for each in _good(contents, loaded)]
            images = loaded.data[0] if loaded.indices else None
        with seeds.globals_kept():
            if behaviour.variant:
                fresh = None if images is None else self._encoding.run(images.clone())
            else:
                fresh = behaviour.identify(images) if images is not None or self._variants.known else None
            own = self._own
            if compared := prefix or own:
                rows = self._rows(compared, contents)
                if rows and images is not None and fresh is not None:
                    stored, places = [codec.stack([row])[0] for row in rows.values()], list(rows)
                    indices = [loaded.indices[at] for at in places]
                    self._judge(compared, is_same=behaviour.gives(stored, fresh[places].cpu(), images[places], indices))
                elif prefix:  # the images cannot be loaded now, which leaves only the probe to go by
                    self._judge(prefix, is_same=prefix == own)
        self._ran()

    def _judge(self, prefix: bytes, *, is_same: bool) -> None:
        if is_same:
            self._verified.add(prefix)
        elif prefix in self._older:
            self._older.remove(prefix)
        else:
            self._behaviour.start_variant()

    def _compute(self, loaded: Loaded, contents: Contents) -> list[codec.Row]:
        encoding, images = self._encoding, loaded.data[0]
        encoding.check_dataset()
        encoding.check_transform(loaded.indices[0])
        self._notice_changes()
        entries = codec.pack(encoding.run(images))
        if not self._behaviour.variant:
            with seeds.globals_kept():
                self._behaviour.identify(like=images)
        self._ran()
        own = self._own or b""
        fresh = {
            own + content.md5: entry
            for content, entry in zip(contents, entries, strict=True)
            if content and content.unchanged()
        }
        self._tables.entries.put(fresh | self._title())
        self._unconfirmed += fresh
        if len(self._unconfirmed) >= MOST_UNCONFIRMED:
            self._confirm()
        self._trim(self._prefixes)
        return [row for entry in entries if (row := codec.unpack(memoryview(entry)))]

    def _take_over(self, prefix: bytes, step: Step) -> None:
        """Move an older format's entries to the variant that agrees with them."""
        hits = [(step.contents[at], step.rows[at]) for at in step.places.get(prefix, ())]
        if entries := {content.md5: codec.entry_of(row) for content, row in hits if content and row}:
            moved = {(self._own or b"") + md5: entry for md5, entry in entries.items()}
            self._tables.entries.exchange([prefix + md5 for md5 in entries], moved | self._title())

    def _title(self) -> dict[bytes, bytes]:
        variant = self._behaviour.variant
        assert variant
        title = self._encoding.title + (f", variant {variant.number + 1}" if variant.number else "")
        return {TITLE + variant.id: title.encode(errors="replace")}

    def _ran(self) -> None:
        """What the model itself has assigned is no change."""
        self._attributes.accept()
        if self._behaviour.is_new and self._own:
            self._verified.add(self._own)

    def _notice_changes(self) -> None:
        if self._behaviour.variant and self._attributes.have_changed():
            self._confirm()
            self._attributes = Attributes(self._modules)

    def _confirm(self) -> None:
        self._encoding.check_weights()
        keys, self._unconfirmed = self._unconfirmed, []
        with seeds.globals_kept():
            is_unchanged = self._behaviour.is_unchanged()
        self._ran()
        if not is_unchanged:
            self._tables.entries.exchange(keys, {})
            raise ValueError("The model's output changed during encode(). Call encode() again after changing it.")


def _good(contents: Contents, loaded: Loaded) -> Contents:
    return [content for at, content in enumerate(contents) if at not in loaded.bad]


def _parts(whole: Sequence[int], count: int) -> list[Sequence[int]]:
    edges = sorted({len(whole) * number // count for number in range(count + 1)})
    return [whole[start:stop] for start, stop in pairwise(edges)]


def _spread(places: list[int], count: int) -> list[int]:
    return [part[-1] for part in _parts(places, count)]
