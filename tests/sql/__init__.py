"""SQL tests as data: one `.slt` file per feature, with the answers that PostgreSQL gave.

Records are separated by blank lines, and may start with comments.

- `statement ok` must succeed, and `statement count N` must also report N rows.
- `statement error (22012)` must fail with that SQLSTATE.
- `query ITR nosort` or `rowsort` must give the rows after `----`, as text, with `NULL` and `(empty)`. The letters are
  the columns' types: integer, text or other, real or numeric. `rowsort` sorts the lines first.

To add a case, write its SQL alone, and let PostgreSQL fill in the rest: `python -m tests.sql tests/sql/joins.slt`.
That starts the PostgreSQL that `./run test` installs. It sees each table without its distribution and cluster keys,
which must change no answer. `tests/test_sql.py` runs every file on one worker and on three.
"""
