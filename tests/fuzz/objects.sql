-- What the seeds work on, besides the stage "files". One statement on each line.
CREATE SCHEMA shop
CREATE TABLE shop.items AS SELECT 1 AS id, 'pen' AS name
CREATE TABLE customers (id int PRIMARY KEY, name text, email text, region varchar(8), tags text[]) DISTRIBUTED BY (id)
INSERT INTO customers VALUES (1, 'Ann', 'ann@shop', 'north', '{a,b}'), (2, 'Bo', NULL, 'south', '{}')
CREATE TABLE orders (id bigint, customer_id int, amount numeric(9, 2) CHECK (amount > 0), placed_on date, status text) CLUSTER BY (placed_on)
INSERT INTO orders VALUES (1, 1, 9.50, '2030-01-01', 'new'), (2, 1, 20, '2030-02-01', 'paid'), (3, 2, NULL, NULL, 'paid')
UPDATE orders SET status = 'paid' WHERE id = 1
CREATE TABLE spare AS SELECT * FROM orders
CREATE TABLE events (payload variant)
INSERT INTO events VALUES ('{"device": {"os": "ios"}, "n": 1, "items": [{"sku": "a", "qty": 2}]}'), ('{"n": 2.5}'), (NULL)
CREATE TABLE gone AS SELECT 1 AS id
DROP TABLE gone
CREATE VIEW recent AS SELECT id, amount, status FROM orders WHERE placed_on > '2030-01-15'
CREATE MATERIALIZED VIEW totals AS SELECT status, count(*) AS id, sum(amount) AS amount FROM orders GROUP BY status
CREATE SEQUENCE numbers
CREATE ROLE analyst
CREATE USER reader IN ROLE analyst
GRANT SELECT ON orders, customers, recent, totals TO analyst
CREATE WAREHOUSE bi WITH INITIALLY_SUSPENDED = true AUTO_RESUME = false
CREATE MASKING POLICY hide AS (v text) RETURNS text -> CASE WHEN is_role_in_session('analyst') THEN '***' ELSE v END
CREATE ROW ACCESS POLICY own AS (r text) RETURNS boolean -> r <> current_user
ALTER TABLE customers ALTER COLUMN email SET MASKING POLICY hide
CREATE PIPE arrivals AS COPY INTO spare FROM @files/in/
ALTER PIPE arrivals PAUSE
EXPORT TABLE orders TO @files/lake AS ICEBERG
