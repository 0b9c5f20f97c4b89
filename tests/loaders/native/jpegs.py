"""JPEGs for the decoder's tests: pictures saved by OpenCV, and files written from any coefficients and tables."""

import bisect
import struct

import cv2
import numpy as np

# Each component's blocks across and down. The last three are other spellings of the first ones, as FFmpeg writes them.
SAMPLINGS = {
    "grey": [(1, 1)],
    "444": [(1, 1)] * 3,
    "422": [(2, 1), (1, 1), (1, 1)],
    "420": [(2, 2), (1, 1), (1, 1)],
    "440": [(1, 2), (1, 1), (1, 1)],
    "grey-2x2": [(2, 2)],
    "444-tall": [(1, 2)] * 3,
    "444-wide": [(2, 1)] * 3,
    "422-tall": [(2, 2), (1, 2), (1, 2)],
    "440-wide": [(2, 2), (2, 1), (2, 1)],
}
USUAL = list(SAMPLINGS)[:5]
DC_SYMBOLS = list(range(12))
AC_SYMBOLS = [0x00, 0xF0, *(run << 4 | size for size in range(1, 11) for run in range(16))]
END_OF_BLOCK, SIXTEEN_ZEROS = AC_SYMBOLS[:2]


def picture(height, width, seed, grain=30):
    """Broad shapes with grain on them, and a flat band, since bits for each block decide how lanes share the work."""
    random = np.random.default_rng(seed)
    shapes = cv2.resize(random.integers(0, 256, (5, 6, 3), np.uint8), (width, height))
    pixels = (shapes + random.integers(-grain, grain + 1, shapes.shape)).clip(0, 255).astype(np.uint8)
    top, bottom = np.sort(random.integers(0, height + 1, 2))
    pixels[top:bottom] = random.integers(0, 256, 3) if seed % 2 else pixels[top:bottom]
    return pixels


def saved(pixels, sampling="420", quality=90, restart=0, optimise=False, progressive=False):
    factors = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling.replace('grey', '444')}")
    options = {
        cv2.IMWRITE_JPEG_QUALITY: quality,
        cv2.IMWRITE_JPEG_RST_INTERVAL: restart,
        cv2.IMWRITE_JPEG_OPTIMIZE: optimise,
        cv2.IMWRITE_JPEG_PROGRESSIVE: progressive,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: factors,
    }
    flat = [int(number) for pair in options.items() for number in pair]
    return cv2.imencode(".jpg", pixels[..., 0] if sampling == "grey" else pixels, flat)[1].tobytes()


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + bytes(body)


def with_segment(file, marker, body):
    return file[:2] + segment(marker, body) + file[2:]


def random_code(symbols, random):
    """Each symbol's code as text, from a random tree. Some give common symbols 16 bits, and some leave gaps."""
    lengths, deepening = [1, 1], random.random() / 2
    for draw in random.random(len(symbols) - 1 + random.integers(0, 3)):  # one code is spare: none may be all ones
        shorter = bisect.bisect_left(lengths, 16)
        split = lengths.pop(min(int(draw * shorter / (1 - deepening)), shorter - 1)) + 1
        bisect.insort(lengths, split), bisect.insort(lengths, split)
    order = random.permutation(symbols).tolist() if random.random() < 0.5 else symbols
    codes, number, before = {}, 0, 0
    for symbol, length in zip(order, lengths, strict=False):
        number <<= length - before
        codes[symbol], number, before = f"{number:0{length}b}", number + 1, length
    return codes


def symbols_of(block, previous_dc):
    """(symbol, the bits after it) for 64 coefficients in zigzag order."""

    def coded(run, value):
        size = abs(value).bit_length()
        return run << 4 | size, f"{value if value > 0 else value + (1 << size) - 1:0{size}b}"[:size]

    found, last = [coded(0, int(block[0]) - previous_dc)], 0
    for at in (np.flatnonzero(block[1:]) + 1).tolist():
        sixteens, run = divmod(at - last - 1, 16)
        found += [(SIXTEEN_ZEROS, "")] * sixteens + [coded(run, int(block[at]))]
        last = at
    return found + [(END_OF_BLOCK, "")] * (last < 63)


def random_block(random):
    """Empty, sparse or full, and seldom far beyond what a picture gives."""
    kept = random.random(64) < random.choice([0, 0.03, 0.3, 1])
    block = np.rint(random.laplace(0, random.choice([0.7, 5]), 64)).astype(int) * kept
    block[random.integers(64)] = random.integers(-1023, 1024) >> random.integers(0, 11)
    return block


def written(height, width, sampling, seed, *, restart=0, tables=(0, 1, 1), steps=1, block=random_block, edit=None):
    """`tables` numbers each component's Huffman tables. `edit(number, symbols)` may change a block's symbols."""
    random, factors = np.random.default_rng(seed), SAMPLINGS[sampling]
    tables = tables[: len(factors)]
    codes = {
        (kind, table): random_code(each, random)
        for table in tables
        for kind, each in enumerate([DC_SYMBOLS, AC_SYMBOLS])
    }
    steps = np.broadcast_to(steps, 64)
    wide = int(steps.max() > 255)
    parts = [
        b"\xff\xd8",
        segment(0xDB, bytes([wide << 4]) + steps.astype(">u2" if wide else "u1").tobytes()),
        segment(
            0xC1 if wide or max(tables) > 1 else 0xC0,
            struct.pack(">BHHB", 8, height, width, len(factors))
            + b"".join(bytes([c + 1, across << 4 | down, 0]) for c, (across, down) in enumerate(factors)),
        ),
    ]
    for (kind, table), code in codes.items():
        counts = np.bincount(list(map(len, code.values())), minlength=17)[1:]
        parts.append(segment(0xC4, [kind << 4 | table, *counts, *code]))
    parts += [segment(0xDD, struct.pack(">H", restart))] * bool(restart)
    parts.append(
        segment(0xDA, [len(factors), *(n for c, table in enumerate(tables) for n in (c + 1, 17 * table)), 0, 63, 0])
    )

    factors = factors if len(factors) > 1 else [(1, 1)]
    mcus = -(-height // (8 * factors[0][1])) * -(-width // (8 * factors[0][0]))
    members = [c for c, (across, down) in enumerate(factors) for _ in range(across * down)]
    choices = [block(random) for _ in range(50)]
    for interval, start in enumerate(range(0, mcus, restart or mcus)):
        bits, previous = [], [0, 0, 0]
        for number, c in enumerate(members * min(restart or mcus, mcus - start), start * len(members)):
            coefficients = choices[random.integers(len(choices))]
            symbols, previous[c] = symbols_of(coefficients, previous[c]), int(coefficients[0])
            for at, (symbol, value) in enumerate(edit(number, symbols) if edit else symbols):
                bits += [codes[min(at, 1), tables[c]].get(symbol, "1" * 16), value]
        text = "".join(bits)
        text += "1" * (-len(text) % 8)
        parts += [bytes([0xFF, 0xD0 + (interval - 1) % 8])] * (interval > 0)
        parts.append(int(text, 2).to_bytes(len(text) // 8, "big").replace(b"\xff", b"\xff\0"))
    return b"".join([*parts, b"\xff\xd9"])


def assorted():
    """A few of every kind, by name: the fuzzer's seeds, and the files that NEON is checked on."""
    for number, sampling in enumerate(SAMPLINGS):
        for restart in (0, 1, 7):
            tables = [(0, 1, 1), (0, 0, 0), (2, 1, 3)][(number + restart) % 3]
            yield (
                f"written-{sampling}-{restart}",
                written(9 + 7 * number, 90 - 9 * number, sampling, number, restart=restart, tables=tables),
            )
    for number, sampling in enumerate(USUAL):
        yield f"tiny-{sampling}", saved(picture(3, 1 + number, number), sampling)
        yield f"grainy-{sampling}", saved(picture(70, 101, number), sampling, 98, optimise=True)
        yield (
            f"progressive-{sampling}",
            saved(picture(40, 75, number), sampling, 90, 3 * (number % 2), progressive=True),
        )
        yield f"plain-{sampling}", saved(picture(330, 401, 2 * number + 1, 2), sampling, 30, restart=500 * (number % 2))
        yield f"flat-{sampling}", saved(np.full((420, 640, 3), 40 * number, np.uint8), sampling, optimise=True)
    yield "large-tables", saved(picture(150, 170, 0, 90), "444", 100, optimise=True)
