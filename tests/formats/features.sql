-- Every feature that stores anything. $db is the database's name. A semicolon at the end of a line ends a statement.
-- History and dropped objects are kept for ten years, the longest there is. Older records in the journals go only
-- when the collector runs, which is ten minutes after a start.

SET query_tag = 'fixture';

-- Types
CREATE TABLE scalars (
    id int, a boolean, b smallint, c integer, d bigint, e real, f float8, g numeric, h numeric(5, 2), i numeric(15, 2),
    j numeric(38, 0), k text, l varchar(3), m char(3), n bytea, o date, p time, q timestamp(3), r timestamptz,
    s interval, t uuid, u jsonb, v oid
);
INSERT INTO scalars VALUES
    (1, true, -32768, 2147483647, -9223372036854775808, 1.5, 'NaN', 0.000000001, -999.99, 1234567890123.45,
     99999999999999999999999999999999999999, 'é😀', 'abc', 'a', '\x00ff', '0044-03-15 BC', '24:00', '2030-01-02 03:04:05.678',
     '2030-01-02 03:04:05.000006+02', '1 year -2 days 03:04:05.6', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11',
     '{"a": [1.50, null, "x"], "b": 1e100}', 4294967295);
INSERT INTO scalars (id) VALUES (2);
CREATE TABLE arrays AS SELECT ARRAY[a, NULL] a, ARRAY[b] b, ARRAY[c] c, ARRAY[d] d, ARRAY[e] e, ARRAY[f] f, ARRAY[g] g,
    ARRAY[h] h, ARRAY[i] i, ARRAY[j] j, ARRAY[k] k, ARRAY[l] l, ARRAY[m] m, ARRAY[n] n, ARRAY[o] o, ARRAY[p] p, ARRAY[q] q,
    ARRAY[r] r, ARRAY[s] s, ARRAY[t] t, ARRAY[u] u, ARRAY[v] v FROM scalars WHERE id = 1;
CREATE TABLE named AS SELECT 'scalars'::regclass AS relation;

-- Keys, defaults, layouts and changed columns
CREATE TABLE customers (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL DEFAULT 'nobody', email text UNIQUE, region text,
    shouted text GENERATED ALWAYS AS (upper(name)) STORED, unwanted int
) DISTRIBUTED BY (id);
INSERT INTO customers (name, email, region) VALUES ('Ann', 'ann@shop', 'north'), ('Bo', 'bo@shop', 'south');
ALTER TABLE customers DROP COLUMN unwanted, ADD COLUMN tier int DEFAULT 3;
CREATE UNIQUE INDEX one_name ON customers (lower(name)) WHERE tier > 0;
CREATE INDEX by_region ON customers (region);
COMMENT ON TABLE customers IS 'who buys';
COMMENT ON COLUMN customers.email IS 'private';
CREATE TABLE orders (id int, customer_id int REFERENCES customers, amount numeric(9, 2) CHECK (amount > 0), day date)
    DISTRIBUTED BY (customer_id) CLUSTER BY (day);
CREATE TABLE regions DISTRIBUTED REPLICATED AS SELECT 'north' AS name;
CREATE TABLE parted PARTITION BY n % 2 AS SELECT n FROM generate_series(1, 4) AS s (n);
ALTER TABLE parted CLUSTER BY AUTO;
CREATE SEQUENCE tickets START 100 INCREMENT 10 MAXVALUE 100000;
SELECT nextval('tickets');

-- History, with a deletion vector inside a manifest. Versions 2, 3 and 4.
ALTER TABLE orders SET DATA_RETENTION_TIME_IN_DAYS = 3650, SUSPEND RECLUSTER;
INSERT INTO orders VALUES (1, 1, 10, '2030-01-01'), (2, 1, 20, '2030-01-02'), (3, 2, 30, '2030-01-03');
DELETE FROM orders WHERE id = 2;
UPDATE orders SET amount = 35 WHERE id = 3;
CREATE TABLE twin CLONE orders AT (VERSION => 2);
INSERT INTO twin VALUES (9, 2, 90, '2030-01-09');
CREATE TABLE restored AS SELECT 1 AS n;
ALTER TABLE restored SET DATA_RETENTION_TIME_IN_DAYS = 3650;
TRUNCATE restored;
RESTORE TABLE restored TO (VERSION => 1);
CREATE TABLE swapped AS SELECT 2 AS n;
ALTER TABLE restored SWAP WITH swapped;
CREATE TABLE dropped AS SELECT 'back' AS word;
ALTER TABLE dropped SET DATA_RETENTION_TIME_IN_DAYS = 3650;
DROP TABLE dropped;
UNDROP TABLE dropped;
DROP TABLE dropped;
CREATE SCHEMA attic;
CREATE TABLE attic.box CLONE swapped;
ALTER TABLE attic.box SET DATA_RETENTION_TIME_IN_DAYS = 3650;
DROP SCHEMA attic CASCADE;
CREATE TABLE compacted AS SELECT 1 AS n;
INSERT INTO compacted VALUES (2);
OPTIMIZE compacted;
-- write.py commits to this until its history is archived and its manifests are merged.
CREATE TABLE busy (n int);
ALTER TABLE busy SET DATA_RETENTION_TIME_IN_DAYS = 3650, SUSPEND RECLUSTER;

-- A deletion vector in a file of its own
CREATE TABLE long AS SELECT n % 11 AS n FROM generate_series(1, 22000) AS s (n);
ALTER TABLE long SUSPEND RECLUSTER;
DELETE FROM long WHERE n = 0;

-- Shredded paths. The last document's number does not fit its shred.
CREATE TABLE events AS SELECT jsonb_build_object('n', n, 'price', n * 0.25, 'ok', n % 2 = 0,
    'device', jsonb_build_object('os', 'os' || n % 3)) AS payload FROM generate_series(1, 300) AS s (n)
    UNION ALL SELECT '{"n": "1000"}'::jsonb;

-- Views, in each of their forms, and lineage
CREATE VIEW large AS SELECT id, amount FROM orders WHERE amount > 15;
CREATE VIEW unbound AS SELECT name FROM regions WITH NO SCHEMA BINDING;
CREATE MATERIALIZED VIEW totals AS SELECT customer_id, sum(amount) AS total, avg(amount) AS mean FROM orders GROUP BY 1;
CREATE MATERIALIZED VIEW ranked AS SELECT id, rank() OVER (ORDER BY amount DESC) AS place FROM orders;
CREATE MATERIALIZED VIEW frozen AS SELECT count(*) AS n, now() AS taken FROM regions;
CREATE MATERIALIZED VIEW unfilled AS SELECT id FROM orders WITH NO DATA;
INSERT INTO regions VALUES ('south');
CREATE TABLE report AS SELECT amount * 2 AS doubled FROM large;

-- Loading. The stage is beside the data folder, where the server is started, wherever that has been unpacked.
CREATE STORAGE INTEGRATION $db_lake ALLOWED_LOCATIONS = ('file:///proc/self/cwd/files/') REGION = 'nowhere'
    CREDENTIALS = (AWS_KEY_ID = 'made-up' AWS_SECRET_KEY = 'made-up');
CREATE STAGE files URL = 'file:///proc/self/cwd/files/' STORAGE_INTEGRATION = $db_lake
    FILE_FORMAT = (TYPE = 'CSV' NULL_IF = ('three'));
CREATE TABLE loaded (id int, name text);
COPY INTO loaded FROM @files ON_ERROR = CONTINUE;
CREATE PIPE arrivals AS COPY INTO loaded FROM @files ON_ERROR = CONTINUE;
ALTER PIPE arrivals PAUSE;

-- Warehouses
CREATE WAREHOUSE $db_bi WITH WORKERS = 2 MAX_CLUSTER_COUNT = 3 AUTO_SUSPEND = 77 AUTO_RESUME = false
    INITIALLY_SUSPENDED = true;
ALTER WAREHOUSE $db_bi SUSPEND;

-- Access
CREATE ROLE $db_analyst;
CREATE USER $db_reader PASSWORD 'made-up' CREATEDB VALID UNTIL '2999-01-01' IN ROLE $db_analyst;
CREATE USER $db_robot TYPE = SERVICE;
-- Its text is thrown away.
ALTER USER $db_robot ADD TOKEN nightly VALID UNTIL '2999-01-01';
GRANT CONNECT ON DATABASE $db TO $db_analyst;
GRANT USAGE ON WAREHOUSE $db_bi TO $db_analyst;
GRANT SELECT ON customers TO $db_analyst WITH GRANT OPTION;
GRANT SELECT (id) ON orders TO $db_analyst;
GRANT SELECT ON FUTURE TABLES IN SCHEMA public TO $db_analyst;
ALTER TABLE report OWNER TO $db_reader;
CREATE MASKING POLICY hide AS (v text) RETURNS text -> CASE WHEN current_user = 'staddle' THEN v ELSE '***' END;
ALTER TABLE customers ALTER COLUMN email SET MASKING POLICY hide;
CREATE ROW ACCESS POLICY northern AS (r text) RETURNS boolean -> r = 'north' OR current_user = 'staddle';
ALTER TABLE customers ADD ROW ACCESS POLICY northern ON (region);
CREATE MATERIALIZED VIEW guarded AS SELECT email FROM customers
