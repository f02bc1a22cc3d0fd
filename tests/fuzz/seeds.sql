-- One input on each line. Each succeeds as it is. None may name a URL, a host or a path outside the stage: see sql.py.

-- Layout
CREATE TABLE t (id int NOT NULL, placed_on date DEFAULT current_date, region text) DISTRIBUTED BY (id) CLUSTER BY (placed_on, region); INSERT INTO t VALUES (1, DEFAULT, 'a')
CREATE TABLE t DISTRIBUTED REPLICATED AS SELECT * FROM customers; SELECT * FROM t JOIN orders USING (id)
CREATE TABLE t PARTITION BY date_trunc('month', placed_on) CLUSTER BY status, id AS SELECT * FROM orders
CREATE TABLE t (id int IDENTITY(1, 2), name varchar(10), amount numeric(5, 2)) DISTKEY (id) SORTKEY (name, amount); INSERT INTO t (name) VALUES ('a')
CREATE TEMPORARY TABLE IF NOT EXISTS t (LIKE orders) ON COMMIT DROP
CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY (START WITH 5), amount int GENERATED ALWAYS AS (customer_id * 2) STORED, customer_id int REFERENCES customers (id), UNIQUE (id, amount)); INSERT INTO t (customer_id) VALUES (1)
CREATE OR REPLACE TABLE spare AS SELECT id, status FROM orders; SELECT * FROM spare
SELECT id, amount INTO t FROM orders
CREATE UNIQUE INDEX i ON orders (id, lower(status)) WHERE amount > 1; DROP INDEX i
ALTER TABLE orders CLUSTER BY (status, id); OPTIMIZE orders
ALTER TABLE orders CLUSTER BY AUTO, SUSPEND RECLUSTER
ALTER TABLE orders DROP CLUSTERING KEY
ALTER TABLE spare ADD COLUMN region text DEFAULT 'north' NOT NULL, DROP COLUMN status CASCADE; SELECT * FROM spare
ALTER TABLE spare ALTER COLUMN amount TYPE float8 USING amount * 2; SELECT * FROM spare
ALTER TABLE orders RENAME COLUMN amount TO price; SELECT * FROM recent, totals
ALTER TABLE spare ADD CONSTRAINT k PRIMARY KEY (id), ADD CHECK (id > 0)
ALTER TABLE spare SET SCHEMA shop; ALTER TABLE shop.spare OWNER TO analyst
COMMENT ON COLUMN orders.amount IS 'net'; COMMENT ON TABLE orders IS NULL
DROP TABLE IF EXISTS orders, spare CASCADE
TRUNCATE TABLE orders RESTART IDENTITY; SELECT * FROM totals
ANALYZE orders; OPTIMIZE TABLE events
CREATE SEQUENCE s AS int INCREMENT BY 2 MINVALUE 1 MAXVALUE 9 START WITH 3 CYCLE OWNED BY orders.id; SELECT nextval('s') FROM orders
ALTER SEQUENCE numbers RESTART WITH 10 INCREMENT BY 5; SELECT nextval('numbers'), setval('numbers', 20, false)
SELECT /*+ broadcast(c) shuffle(o) */ count(*) FROM orders o JOIN customers c ON c.id = o.customer_id
EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT status, sum(amount) FROM orders WHERE id > 1 GROUP BY status
EXPLAIN UPDATE orders SET amount = 1 WHERE id IN (SELECT id FROM spare)

-- Rows
INSERT INTO customers VALUES (1, 'Cy') ON CONFLICT (id) DO UPDATE SET name = excluded.name WHERE customers.id = 1 RETURNING id
UPDATE orders o SET amount = amount + 1, status = c.name FROM customers c WHERE c.id = o.customer_id RETURNING o.id; SELECT * FROM totals
WITH d AS (DELETE FROM orders USING customers c WHERE c.id = customer_id RETURNING amount) SELECT sum(amount) FROM d
MERGE INTO spare s USING orders o ON s.id = o.id WHEN MATCHED AND o.amount > 10 THEN DELETE WHEN MATCHED THEN UPDATE SET status = 'x' WHEN NOT MATCHED THEN INSERT (id) VALUES (o.id) RETURNING merge_action()

-- Loading and unloading
LIST @files PATTERN = '.*[.]csv'
SELECT id, amount FROM @files/in/orders.csv o WHERE status = 'new'
SELECT * FROM @files/lake JOIN @files/events.jsonl e ON true
COPY INTO events FROM @files PATTERN = '.*[.]jsonl' FILE_FORMAT = (TYPE = 'JSON')
COPY INTO orders FROM @files/in/ FILE_FORMAT = (TYPE = 'CSV' DELIMITER = ',' SKIP_HEADER = 1 NULL_IF = ('NA', '-') DATE_FORMAT = 'DD/MM/YYYY' ENCODING = 'windows-1252' QUOTE = '"') ON_ERROR = CONTINUE FORCE = TRUE
COPY INTO @files/out/ FROM (SELECT id, tags FROM customers ORDER BY name) FILE_FORMAT = (TYPE = 'CSV' COMPRESSION = 'GZIP') OVERWRITE = TRUE
COPY INTO @files/out/ FROM events OVERWRITE = TRUE
EXPORT TABLE customers TO @files/exported AS ICEBERG
COPY orders (id, status) FROM STDIN (FORMAT csv, HEADER, DELIMITER ';', NULL 'x')
COPY (SELECT * FROM customers) TO STDOUT WITH CSV HEADER QUOTE AS '"' FORCE QUOTE *
CREATE OR REPLACE PIPE p AS COPY INTO orders FROM @files/in/ PATTERN = '.*'; ALTER PIPE p PAUSE; SHOW PIPES; DROP PIPE p

-- Documents
SELECT payload:device.os::text, payload:items[0].sku, payload['n'], payload:"n"::numeric FROM events WHERE payload:n::float8 > 1
SELECT payload -> 'device' ->> 'os', payload #> '{items,0}', payload @> '{"n": 1}', json_extract(payload, '$.items[*].qty') FROM events
SELECT JSON_VALUE(payload, '$.items[0].qty'), parse_json('[1, {"a": null}]'), try_parse_json('{') FROM events
SELECT jsonb_path_query(payload, 'lax $.items[0 to last] ? (@.qty > 1 && @.sku like_regex "^a").sku') FROM events
SELECT f.index, sum(f.value:qty::int) FROM events, LATERAL FLATTEN(input => payload:items, outer => true) f GROUP BY 1
SELECT * FROM TABLE(FLATTEN(parse_json('{"a": [1, [2]]}'), 'a', true, true, 'ARRAY'))

-- History
SELECT * FROM orders AT (VERSION => 2) o JOIN spare AT (OFFSET => 0) s USING (id)
SELECT count(*) FROM orders AT (TIMESTAMP => now() - INTERVAL '0 seconds')
DELETE FROM orders WHERE id = 1; COMMIT; INSERT INTO orders VALUES (1, 1, 9.50); COMMIT; SELECT * FROM orders BEFORE (VERSION => 3)
INSERT INTO spare (id) VALUES (9); SELECT last_query_id()
SELECT * FROM orders FOR SYSTEM_TIME AS OF TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL 0 HOUR)
SELECT _change, sum(amount) FROM orders CHANGES (SINCE VERSION => 2) WHERE id > 0 GROUP BY ALL
CREATE TABLE t CLONE orders AT (VERSION => 2); UPDATE t SET id = 5; SELECT * FROM t
CREATE OR REPLACE TABLE spare CLONE customers; SELECT * FROM spare
CREATE SCHEMA s CLONE public; SELECT * FROM s.totals, s.recent
CREATE DATABASE d CLONE staddle; SELECT * FROM d.public.customers; DROP DATABASE d
UNDROP TABLE gone; SELECT * FROM gone
DROP SCHEMA shop CASCADE; UNDROP SCHEMA shop
RESTORE TABLE orders TO (VERSION => 2); SELECT * FROM orders, totals
ALTER TABLE orders SWAP WITH spare; SELECT * FROM recent
ALTER TABLE orders SET DATA_RETENTION_TIME_IN_DAYS = 30; SHOW VERSIONS FOR TABLE orders

-- Views
CREATE OR REPLACE VIEW v AS SELECT id, status FROM orders WITH NO SCHEMA BINDING; SELECT * FROM v
CREATE RECURSIVE VIEW v (id) AS SELECT 1 UNION SELECT id % 3 + 1 FROM v; SELECT * FROM v
CREATE MATERIALIZED VIEW m CLUSTER BY (region) AS SELECT region, avg(amount), max(placed_on), count(*) FROM orders JOIN customers c ON c.id = customer_id WHERE amount > 1 GROUP BY region; DELETE FROM orders WHERE id = 2; SELECT * FROM m
CREATE MATERIALIZED VIEW m AS SELECT id, now() FROM orders WITH NO DATA; REFRESH MATERIALIZED VIEW m; DROP MATERIALIZED VIEW m
INSERT INTO orders VALUES (4, 2, 1); SELECT status, sum(amount) FROM orders GROUP BY status HAVING count(*) > 0; REFRESH MATERIALIZED VIEW totals

-- Warehouses and sessions
CREATE WAREHOUSE w WITH WORKERS = 2 MIN_CLUSTER_COUNT = 1 MAX_CLUSTER_COUNT = 3 AUTO_SUSPEND = 300; DROP WAREHOUSE w
ALTER WAREHOUSE bi SET WAREHOUSE_SIZE = 'SMALL' MAX_CONCURRENCY_LEVEL = 4; SHOW WAREHOUSES
USE WAREHOUSE bi; SHOW warehouse
SET query_tag = 'nightly'; SET max_bytes_scanned = '10GB'; SET use_result_cache = off; SET query_profile = on; SELECT * FROM orders
SET LOCAL TIME ZONE 'Asia/Kolkata'; SET search_path = shop, public; SET lock_timeout = '2s'; SELECT now(), * FROM items; RESET ALL
PREPARE p (int, text) AS SELECT * FROM orders WHERE id > $1 AND status = $2 LIMIT $1; EXECUTE p (1, 'paid'); DEALLOCATE p
DECLARE c NO SCROLL CURSOR WITH HOLD FOR SELECT * FROM orders; FETCH FORWARD 2 FROM c; MOVE 1 IN c; CLOSE c
SAVEPOINT a; LOCK TABLE orders IN SHARE MODE; DELETE FROM orders; ROLLBACK TO SAVEPOINT a; RELEASE a
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SELECT * FROM totals

-- Access
CREATE USER u PASSWORD 'made-up' CREATEDB VALID UNTIL '2999-01-01' IN ROLE analyst; ALTER USER u RENAME TO w; DROP USER w
ALTER USER reader ADD TOKEN t DAYS_TO_EXPIRY = 7; SHOW TOKENS FOR USER reader; ALTER USER reader REMOVE TOKEN t
GRANT USAGE ON WAREHOUSE bi TO ROLE analyst; GRANT USAGE ON DATABASE staddle TO USER reader; SHOW GRANTS TO ROLE analyst
GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA shop TO analyst WITH GRANT OPTION; REVOKE GRANT OPTION FOR SELECT ON shop.items FROM analyst CASCADE
GRANT SELECT ON FUTURE TABLES IN SCHEMA shop TO ROLE analyst; CREATE TABLE shop.t (id int); SHOW FUTURE GRANTS IN SCHEMA shop
ALTER DEFAULT PRIVILEGES FOR ROLE analyst IN SCHEMA shop GRANT ALL ON SEQUENCES TO reader
GRANT SELECT (id, status), UPDATE (amount) ON spare TO reader; SHOW GRANTS ON TABLE spare; SET ROLE reader; SELECT id FROM spare
REVOKE ROLE analyst FROM USER reader; GRANT ROLE analyst TO USER reader WITH ADMIN OPTION; SHOW GRANTS OF ROLE analyst
REASSIGN OWNED BY analyst TO reader; DROP OWNED BY analyst CASCADE
CREATE MASKING POLICY m AS (v numeric, s text) RETURNS numeric -> CASE WHEN s = 'paid' THEN v ELSE 0 END; ALTER TABLE orders ALTER COLUMN amount SET MASKING POLICY m USING (amount, status) FORCE; SET ROLE analyst; SELECT * FROM orders, totals
CREATE ROW ACCESS POLICY r AS (v int) RETURNS boolean -> EXISTS (SELECT 1 FROM customers WHERE id = v); ALTER TABLE spare ADD ROW ACCESS POLICY r ON (customer_id); DELETE FROM spare WHERE amount > 1
ALTER TABLE orders ADD ROW ACCESS POLICY own ON (status); SELECT * FROM recent; ALTER TABLE orders DROP ALL ROW ACCESS POLICIES
ALTER MASKING POLICY hide SET BODY -> left(v, 1); SELECT email FROM customers; ALTER TABLE customers ALTER COLUMN email UNSET MASKING POLICY; DROP MASKING POLICY hide

-- System views
SELECT query_tag, max(duration_ms) FROM system.query_history WHERE status = 'x' GROUP BY 1 LIMIT 3
SELECT * FROM system.tables, system.workers, system.warehouses LIMIT 2
SELECT * FROM system.micro_partitions UNION ALL SELECT * FROM system.micro_partitions
SELECT * FROM system.lineage, system.policies, system.load_history, system.load_errors
SELECT pg_cancel_backend(0), state FROM pg_stat_activity

-- Conveniences
SELECT * EXCLUDE (status) REPLACE (amount * 2 AS amount) FROM orders QUALIFY row_number() OVER (PARTITION BY customer_id ORDER BY placed_on DESC) = 1
SELECT amount + 1 AS a, a * 2 AS b, count(*) FROM orders GROUP BY ALL ORDER BY b NULLS FIRST FETCH FIRST 2 ROWS WITH TIES
SELECT TRY_CAST(status AS int), IFF(amount > 10, 'big', NULL), NVL(amount, 0), TRY_CAST('2030-01-01' AS date) FROM orders
SELECT DATEADD(month, 1, placed_on), DATEDIFF(day, placed_on, '2031-01-01'), to_char(placed_on, 'FMDay DD Mon YYYY'), to_char(amount, 'S999G990D00') FROM orders
SELECT LISTAGG(DISTINCT status, ',') WITHIN GROUP (ORDER BY status), median(amount), approx_count_distinct(id) FROM orders GROUP BY ROLLUP (customer_id, placed_on)
SELECT lag(amount, 1, 0) IGNORE NULLS OVER w, sum(id) OVER (w ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING) FROM orders WINDOW w AS (ORDER BY id)
SELECT * FROM (SELECT customer_id, status, amount FROM orders) o PIVOT (sum(amount) FOR status IN ('new', 'paid' AS done)) p
SELECT * FROM customers UNPIVOT INCLUDE NULLS (v FOR k IN (name, email)) u
SELECT * FROM orders o ASOF LEFT JOIN spare s ON o.customer_id = s.customer_id AND o.placed_on >= s.placed_on
SELECT tags[1:2], id FROM customers TABLESAMPLE BERNOULLI (50) REPEATABLE (7)
