"""Progressive JPEGs with any script of scans, written from ITU-T T.81, annex G."""

import struct
from itertools import pairwise

import numpy as np

from .jpegs import SAMPLINGS, random_block, random_code, segment


def random_script(components, random):
    """Scans as (components, first, last, high, low), which together give every bit of every coefficient."""

    def groups():
        cuts = sorted({0, components, *random.integers(0, components + 1, random.integers(3)).tolist()})
        return [tuple(range(start, stop)) for start, stop in pairwise(cuts)]

    def bands(first, last):
        cuts = sorted({first, last + 1, *random.integers(first, last + 1, random.integers(2)).tolist()})
        return [(start, stop - 1) for start, stop in pairwise(cuts)]

    low = int(random.integers(3))
    script = [(group, 0, 0, 0, low) for group in groups()]
    chains = [[(group, 0, 0, bit + 1, bit) for bit in reversed(range(low)) for group in groups()]]
    for c in range(components):
        for band in bands(1, 63):
            low = int(random.integers(4))
            chain = [((c,), *part, 0, low) for part in bands(*band)]
            chains.append(
                chain + [((c,), *part, bit + 1, bit) for bit in reversed(range(low)) for part in bands(*band)]
            )
    while chains := [each for each in chains if each]:
        script.append(chains[random.integers(len(chains))].pop(0))
    return script


def _value(run, value):
    size = abs(value).bit_length()
    return run << 4 | size, f"{value if value > 0 else value + (1 << size) - 1:0{size}b}"[:size]


def _band(values, refines):
    """Its (symbol, bits), and then None or else the bits that follow its end of band."""
    found, run, waiting = [], 0, ""
    last = max((at for at, value in enumerate(values) if abs(value) == 1 or (value and not refines)), default=-1)
    for at, value in enumerate(values):
        if value and at <= last:
            for _ in range(run // 16):
                found, waiting = [*found, (0xF0, waiting)], ""
            run %= 16
        if not value:
            run += 1
        elif refines and abs(value) > 1:
            waiting += str(value & 1)
        else:
            symbol, bits = _value(run, value)
            found, run, waiting = [*found, (symbol, bits + waiting)], 0, ""
    return found, None if last == len(values) - 1 else waiting


def _interval(blocks, first, last, high, low):
    """(component, symbol or None, bits) for (component, coefficients)."""
    found, previous, ends = [], [0, 0, 0], []

    def end_run():
        if ends:
            size = len(ends).bit_length() - 1
            found.append((blocks[0][0], size << 4, f"{len(ends):b}"[1:] + "".join(ends)))
            ends.clear()

    for c, block in blocks:
        if first:
            band = block[first : last + 1]
            symbols, rest = _band((np.sign(band) * (abs(band) >> low)).tolist(), high > 0)
            if symbols:
                end_run()
            found += [(c, *each) for each in symbols]
            ends += [] if rest is None else [rest]
        elif high:
            found.append((c, None, str(block[0] >> low & 1)))
        else:
            found.append((c, *_value(0, (value := int(block[0]) >> low) - previous[c])))
            previous[c] = value
    end_run()
    return found


def written(height, width, sampling, seed, *, script=None, restarts=(0,), block=random_block):
    """Each scan has tables of its own, and one of `restarts`."""
    random, factors = np.random.default_rng(seed), SAMPLINGS[sampling]
    frame = b"".join(bytes([c + 1, across << 4 | down, 0]) for c, (across, down) in enumerate(factors))
    parts = [b"\xff\xd8", segment(0xDB, b"\0" + b"\1" * 64)]
    parts.append(segment(0xC2, struct.pack(">BHHB", 8, height, width, len(factors)) + frame))
    factors = factors if len(factors) > 1 else [(1, 1)]
    (wide, high), choices = factors[0], np.array([block(random) for _ in range(20)] + [np.zeros(64, int)] * 8)
    rows, columns = -(-height // (8 * high)), -(-width // (8 * wide))
    planes = [choices[random.integers(len(choices), size=(rows * down, columns * across))] for across, down in factors]

    def mcus_of(components):
        if len(components) == 1:
            (c,), (across, down) = components, factors[components[0]]
            shown = planes[c][: -(-height * down // (8 * high)), : -(-width * across // (8 * wide))]
            return [[(c, each)] for each in shown.reshape(-1, 64)]
        return [
            [
                (c, planes[c][y * factors[c][1] + down, x * factors[c][0] + across])
                for c in components
                for down, across in np.ndindex(factors[c][::-1])
            ]
            for y, x in np.ndindex(rows, columns)
        ]

    for components, *band in script or random_script(len(factors), random):
        mcus, restart = mcus_of(components), int(random.choice(restarts))
        step = restart or len(mcus)
        pieces = ([each for mcu in mcus[at : at + step] for each in mcu] for at in range(0, len(mcus), step))
        intervals = [_interval(blocks, *band) for blocks in pieces]
        codes = {c: {None: ""} for c in components}
        for c in components:
            if used := sorted({symbol for each in intervals for of, symbol, _ in each if of == c} - {None}):
                codes[c] = code = random_code(used, random)
                counts = np.bincount(list(map(len, code.values())), minlength=17)[1:]
                parts.append(segment(0xC4, [(band[0] > 0) << 4 | c, *counts, *code]))
        tables = (number for c in components for number in (c + 1, 17 * c))
        parts.append(segment(0xDD, struct.pack(">H", restart)))
        parts.append(segment(0xDA, [len(components), *tables, *band[:2], band[2] << 4 | band[3]]))
        for number, interval in enumerate(intervals):
            text = "".join(codes[c][symbol] + bits for c, symbol, bits in interval)
            text += "1" * (-len(text) % 8)
            parts += [bytes([0xFF, 0xD0 + (number - 1) % 8])] * (number > 0)
            parts.append(int(text, 2).to_bytes(len(text) // 8, "big").replace(b"\xff", b"\xff\0"))
    return b"".join([*parts, b"\xff\xd9"])
