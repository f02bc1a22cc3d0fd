"""Small random changes to bytes."""

import re
from random import Random

NUMBERS = [
    *(str(sign * 2**bits + step) for bits in (7, 15, 16, 31, 32, 63, 64, 127) for sign in (1, -1) for step in (-1, 0)),
    *["0", "1", "-1", "2", "13", "24", "38", "39", "60", "100", "9999", "294277", "5874898", "0.5", "-0.0", "00"],
    *["1e38", "1e308", "1e309", "1e-400", "1e2147483648", "9" * 38, "9" * 80, "0." + "0" * 40 + "1"],
]
PIECES = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"',;|\\{}[]():.+-eE%_$TZ\x7f\x80\xc3\xff"),
    *[b"\r\n", b'""', b"\\N", b"\\.", b"\\x", b"\\u", b"\\ud800", b"\\u0000", b"\\777", b"\xef\xbb\xbf", b"\xff\xfe"],
    *[b"NULL", b"null", b"NaN", b"infinity", b" BC", b" ago", b"[" * 200, b'{"a":' * 200, b"\xed\xa0\x80"],
    *(text.encode() for text in ["é", "İ", "😀", "\u00a0", "\u2003"]),
]


def _edge(random: Random) -> bytes:
    """An integer at the edge of its range, as lengths and counts are stored."""
    width = random.choice([1, 2, 4, 4, 8])
    half = 2 ** (8 * width - 1)
    number = random.choice([0, 1, 2, half // 2, half - 2, half - 1, half, half + 1, 2 * half - 2, 2 * half - 1])
    return number.to_bytes(width, "big" if random.random() < 0.7 else "little")


def overwrite(random: Random, data: bytes, at: int) -> bytes:
    """Keeps the length."""
    old = data[at]
    flipped, near = old ^ 1 << random.randrange(8), (old + random.choice([-1, 1])) % 256
    new = random.choice([bytes([flipped]), bytes([near]), _edge(random), random.randbytes(random.randint(1, 4))])
    return (data[:at] + new + data[at + len(new) :])[: len(data)]


def mutate(random: Random, data: bytes) -> bytes:
    for _ in range(random.choice([1, 1, 1, 2, 2, 4])):
        data = _once(random, data)
    return data


def _once(random: Random, data: bytes) -> bytes:
    if not data:
        return random.choice(PIECES)
    at = random.randrange(len(data))
    end = at + random.choice([1, 1, 2, 4, 8, 30])
    match random.randrange(10):
        case 0 | 1 | 2 if numbers := list(re.finditer(rb"\d+", data)):
            number = random.choice(numbers)
            return data[: number.start()] + random.choice(NUMBERS).encode() + data[number.end() :]
        case 3 | 4:
            return data[:at] + random.choice(PIECES) + data[random.choice([at, end]) :]
        case 5:
            return data[:at] + (data[end:] if random.random() < 0.7 else b"")
        case 6:
            return data[:at] + data[at:end] * random.choice([2, 2, 3, 70]) + data[end:]
        case _:
            return overwrite(random, data, at)
