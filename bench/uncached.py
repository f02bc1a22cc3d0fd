"""Turns the result cache off for clients that are given only a URL or an environment."""

from urllib.parse import quote

OPTIONS = "-c use_result_cache=off"


def without_result_cache(url: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}options={quote(OPTIONS, safe='')}"
