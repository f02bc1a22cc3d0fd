"""A workload of our own: one wide table of web events, and thirty queries that scan, search and group it."""
