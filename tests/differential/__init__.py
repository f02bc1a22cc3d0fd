"""Random SELECTs, answered by Staddle and by a real PostgreSQL, and compared.

    python -m tests.differential 'host=127.0.0.1 port=5439 user=staddle password=...' --seed 7 --statements 5000

`tables` and `queries` make the input from a seed, `postgres` starts the reference, `compare` judges and `shrink`
cuts a failing statement down. A statement that finds a fault belongs in `tests/sql/`, once shrunk.
"""
