"""Writes the event table as Parquet. The same scale always gives the same rows.

Users, sites, pages, phrases and words follow Zipf's law: a few are everywhere and most are rare. What belongs to a
user, such as the country, is a hash of the user, so columns correlate as real ones do. Rows arrive in order of time,
give or take two minutes. Absent text is empty, never NULL.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy
import pyarrow
from numpy.typing import NDArray
from pyarrow import compute, parquet

ROWS_PER_SCALE = 10_000_000
ROWS_PER_GROUP = 250_000
START_SECONDS = 1_740_787_200  # 2025-03-01
DAY_SECONDS = 86_400
SPAN_SECONDS = 31 * DAY_SECONDS
SITES = 5000

Numbers = NDArray[numpy.int64]

# The queries search for these, so they are placed among the invented words at set ranks.
KNOWN_WORDS = {3: "news", 12: "video", 40: "weather", 90: "café", 150: "refund", 400: "delivery", 900: "broken"}
SYLLABLES = [consonant + vowel for consonant, vowel in product("bdfgklmnprstvz", "aeiou")]
SECTIONS = ["article", "product", "search", "forum", "blog", "help", "account", "checkout"]
EVENT_TYPES = ["view", "scroll", "click", "search", "play", "share", "signup", "purchase"]
BROWSERS = ["Chrome", "Safari", "Edge", "Firefox", "Samsung Internet", "Opera", "Brave", "Vivaldi"]
SYSTEMS = ["Android", "Windows", "iOS", "macOS", "Linux", "ChromeOS"]
LANGUAGES = ["en", "es", "zh", "de", "pt", "fr", "ja", "hi", "it", "ko", "pl", "tr"]
SCREENS = [(1920, 1080), (390, 844), (1366, 768), (360, 800), (1536, 864), (412, 915), (2560, 1440), (820, 1180)]
STATUSES = [200] * 90 + [304] * 5 + [302, 302, 404, 404, 500]


def scrambled(keys: Numbers, salt: int) -> Numbers:
    """A hash of each key, never negative."""
    bits = (keys + salt * 1_000_003).view(numpy.uint64) * numpy.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> numpy.uint64(31))) * numpy.uint64(0xBF58476D1CE4E5B9)
    return numpy.asarray((bits ^ (bits >> numpy.uint64(29))) >> numpy.uint64(1), numpy.int64)


def zipf(keys: Numbers, salt: int, size: int, offset: float = 1) -> Numbers:
    """For each key a rank below `size`, whose frequency goes as 1 / (rank + offset)."""
    uniform = scrambled(keys, salt) / 2.0**63
    ranks = offset * numpy.expm1(uniform * numpy.log1p(size / offset))
    return numpy.asarray(numpy.minimum(ranks, size - 1), numpy.int64)


def chance(keys: Numbers, salt: int, share: float) -> NDArray[numpy.bool]:
    return scrambled(keys, salt) < int(share * 2**63)


def joined(*parts: pyarrow.Array | str, separator: str = "") -> pyarrow.Array:
    return compute.binary_join_element_wise(*parts, separator)


def digits(numbers: Numbers) -> pyarrow.Array:
    return pyarrow.array(numbers).cast(pyarrow.string())


def drawn(pool: pyarrow.Array | list[str], keys: Numbers, salt: int, offset: float = 1) -> pyarrow.Array:
    return compute.take(pool, zipf(keys, salt, len(pool), offset))


def spread(present: NDArray[numpy.bool], texts: pyarrow.Array) -> pyarrow.Array:
    """The texts in the rows where one is present, and empty text elsewhere."""
    return pyarrow.concat_arrays([pyarrow.array([""]), texts]).take(numpy.cumsum(present) * present)


class Events:
    """Holds the texts that rows draw from. Their number grows with the table."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.users = max(rows // 4, 100)
        invented = ["".join(parts) for length in (2, 3) for parts in product(SYLLABLES[::2], repeat=length)]
        shuffled = [invented[place] for place in numpy.argsort(scrambled(numpy.arange(len(invented)), 1))]
        self.words = pyarrow.array([KNOWN_WORDS.get(rank, word) for rank, word in enumerate(shuffled)])

        sites = numpy.arange(SITES)
        endings = drawn([".com", ".org", ".net", ".io", ".shop"], sites, 2)
        hosts = joined(drawn(["www.", "", "m."], sites, 3), self.words[1000 : 1000 + SITES], endings)
        origins = joined(drawn(["https://", "http://"], sites, 4, 0.1), hosts)

        pages = numpy.arange(max(rows // 15, 100))
        self.page_sites = zipf(pages, 5, SITES)
        subjects = self._text(pages, 6, 2, 5)
        slugs = compute.replace_substring(subjects, " ", "-")
        sections = drawn(SECTIONS, pages, 7)
        self.urls = joined(origins.take(self.page_sites), sections, digits(pages), slugs, separator="/")
        self.titles = joined(compute.utf8_capitalize(subjects), " | ", hosts.take(self.page_sites))
        self.phrases = self._text(numpy.arange(max(rows // 20, 100)), 8, 1, 5)
        self.countries = pyarrow.array([first + second for first, second in product("UDBFJCIG", "SERPNATKLMOZ")])

    def _text(self, keys: Numbers, salt: int, fewest_words: int, most_words: int) -> pyarrow.Array:
        lengths = fewest_words + scrambled(keys, salt) % (most_words - fewest_words + 1)
        offsets = numpy.concatenate([[0], numpy.cumsum(lengths)])
        words = drawn(self.words, scrambled(numpy.repeat(keys, lengths), salt) + numpy.arange(offsets[-1]), salt, 3)
        return compute.binary_join(pyarrow.ListArray.from_arrays(offsets, words), " ")

    def row_group(self, first: int) -> pyarrow.Table:
        row = numpy.arange(first, min(first + ROWS_PER_GROUP, self.rows))
        seconds = START_SECONDS + row * (SPAN_SECONDS - 120) // self.rows + scrambled(row, 10) % 120
        user = zipf(row, 11, self.users, 20)
        page = zipf(row, 12, len(self.urls), 5)
        screen = numpy.array(SCREENS, numpy.int16)[zipf(user, 13, len(SCREENS))]
        event_type = zipf(row, 14, len(EVENT_TYPES), 0.5)
        is_tracked, is_referred, is_search = chance(row, 15, 0.12), chance(row, 16, 0.6), chance(row, 17, 0.13)
        has_comment, has_model = chance(row, 18, 0.1), screen[:, 0] < 1000
        tracking = joined("?ref=", drawn(self.words, row[is_tracked], 19), "&click=", digits(row[is_tracked] * 7919))
        columns = {
            "event_id": scrambled(row, 20),
            "event_time": pyarrow.array(seconds * 1_000_000, pyarrow.timestamp("us")),
            "event_date": pyarrow.array((seconds // DAY_SECONDS).astype(numpy.int32), pyarrow.date32()),
            "event_type": pyarrow.array(EVENT_TYPES).take(event_type),
            "site_id": self.page_sites[page].astype(numpy.int32),
            "user_id": scrambled(user, 21),
            "session_id": scrambled(user * 1000 + (seconds - START_SECONDS) // (6 * 3600), 22),
            "client_ip": (scrambled(user * 4 + zipf(row, 23, 4), 24) >> 32).astype(numpy.int32),
            "country": drawn(self.countries, user, 25),
            "region_id": zipf(user, 26, 4000, 2).astype(numpy.int32),
            "locale": drawn(LANGUAGES, user, 27),
            "browser": drawn(BROWSERS, user, 28, 0.5),
            "browser_version": (135 - zipf(user, 29, 60)).astype(numpy.int16),
            "os": drawn(SYSTEMS, user, 30),
            "device_model": spread(has_model, joined("Model ", digits(zipf(user[has_model], 31, 300)))),
            "screen_width": screen[:, 0],
            "screen_height": screen[:, 1],
            "is_mobile": has_model,
            "is_bot": chance(user, 32, 0.03),
            "url": joined(self.urls.take(page), spread(is_tracked, tracking)),
            "title": self.titles.take(page),
            "referrer": spread(is_referred, self.urls.take(zipf(row[is_referred], 33, len(self.urls)))),
            "search_engine_id": ((1 + zipf(row, 34, 30, 0.3)) * is_search).astype(numpy.int16),
            "search_phrase": spread(is_search, self.phrases.take(zipf(row[is_search], 35, len(self.phrases), 10))),
            "campaign_id": ((1 + zipf(row, 36, 200)) * chance(row, 37, 0.02)).astype(numpy.int32),
            "http_status": numpy.array(STATUSES, numpy.int16)[scrambled(row, 38) % len(STATUSES)],
            "load_ms": (20 + zipf(row, 39, 20_000, 50)).astype(numpy.int32),
            "bytes_sent": (300 + zipf(row, 40, 5_000_000, 2000)).astype(numpy.int32),
            "revenue_cents": (99 + zipf(row, 41, 100_000, 500)) * (event_type == EVENT_TYPES.index("purchase")),
            "feedback": spread(has_comment, self._text(row[has_comment], 42, 4, 30)),
        }
        table = pyarrow.table(columns)
        return table.cast(pyarrow.schema([field.with_nullable(False) for field in table.schema]))


def write(rows: int, path: Path) -> None:
    events = Events(rows)
    group = events.row_group(0)
    with parquet.ParquetWriter(path, group.schema) as writer, ThreadPoolExecutor(1) as background:
        for first in range(ROWS_PER_GROUP, rows, ROWS_PER_GROUP):
            following = background.submit(events.row_group, first)
            writer.write_table(group)
            group = following.result()
        writer.write_table(group)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale-factor", type=float, required=True, help=f"1 is {ROWS_PER_SCALE:,} rows")
    parser.add_argument("--output-dir", type=Path, required=True)
    options = parser.parse_args()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    write(max(round(options.scale_factor * ROWS_PER_SCALE), 1), options.output_dir / "events.parquet")


if __name__ == "__main__":
    main()
