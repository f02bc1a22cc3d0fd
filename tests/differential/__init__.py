"""Random queries and changes, run by Staddle and by a real PostgreSQL, and compared.

    python -m tests.differential 'host=127.0.0.1 port=5439 user=staddle password=...' --seed 7 --statements 5000
    ./run soak

Staddle runs each query twice, with `native_operators` on and off, and both answers must be PostgreSQL's.

`tables`, `queries`, `changes`, `large` and `workload` make the input from a seed, `postgres` starts the reference,
`rounds` keeps the two servers in step, `compare` judges and `shrink` cuts a failing statement down. A statement that
finds a fault belongs in `tests/sql/`, once shrunk.
"""
