"""The failures that are reported as a message, without a traceback."""


class BenchError(Exception):
    """The run cannot go on."""


class QueryError(BenchError):
    """An engine refused or failed one statement."""
