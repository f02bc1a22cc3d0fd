"""Every kind of statement, with what it needs.

A need is a privilege as `GRANT` spells it, `OWNERSHIP ON` an object, a role's attribute, or `MEMBER OF` a role. Needs
with `|` between them are alternatives, of which a refusal names the first.
"""

OBJECTS = """
    CREATE TABLE t (k int PRIMARY KEY, v int, w text CONSTRAINT short CHECK (w <> '')); INSERT INTO t VALUES (1, 10);
    CREATE INDEX i ON t (v); CREATE TABLE u (k int); CREATE TABLE gone (k int);
    CREATE VIEW shown AS SELECT 1 AS k; CREATE TABLE open (k int); GRANT SELECT ON open TO PUBLIC;
    CREATE MATERIALIZED VIEW kept AS SELECT count(*) FROM open; CREATE SEQUENCE counter;
    CREATE SCHEMA s; CREATE TABLE s.open (k int); GRANT SELECT ON s.open TO PUBLIC; CREATE SCHEMA empty;
    CREATE DATABASE d; CREATE TABLE d.public.open (k int); GRANT SELECT ON d.public.open TO PUBLIC;
    CREATE STAGE files URL = '{folder}/'; CREATE STORAGE INTEGRATION lake ALLOWED_LOCATIONS = ('{folder}/');
    CREATE PIPE flow AS COPY INTO u FROM @files/none/; CREATE WAREHOUSE bi INITIALLY_SUSPENDED = true;
    CREATE MASKING POLICY mask AS (v text) RETURNS text -> ''; CREATE ROLE friend; CREATE ROLE team;
    CREATE ROW ACCESS POLICY filter AS (k int) RETURNS boolean -> k > 0;
    REVOKE TEMPORARY ON DATABASE staddle FROM PUBLIC
"""

SELECT, INSERT, UPDATE, DELETE = (f"{verb} ON t" for verb in ("SELECT", "INSERT", "UPDATE", "DELETE"))
OWN, CREATE = "OWNERSHIP ON TABLE t", "CREATE ON SCHEMA public"
READ, WRITE = "USAGE ON STAGE files", "INSERT ON STAGE files"
MERGE = "MERGE INTO t USING (SELECT 1 AS k) s ON s.k = t.k WHEN"
# It stands for a name that no earlier run has used, since a rollback leaves unloaded files.
FRESH = "fresh"

NEEDS = {
    # Reading
    "SELECT count(*) FROM t": [SELECT],
    "SELECT 1 WHERE EXISTS (SELECT 1 FROM t)": [SELECT],
    "SELECT * FROM t FOR UPDATE": [SELECT, UPDATE],
    "SELECT * FROM t AT (VERSION => 1)": [SELECT],
    "SELECT * FROM t CHANGES (SINCE VERSION => 1)": [SELECT],
    "SELECT * FROM shown": ["SELECT ON shown"],
    "SELECT * FROM kept": ["SELECT ON kept"],
    "SELECT * FROM s.open": ["USAGE ON SCHEMA s"],
    "SELECT * FROM d.public.open": ["CONNECT ON DATABASE d"],
    "SELECT nextval('counter')": ["USAGE ON SEQUENCE counter|UPDATE ON SEQUENCE counter"],
    "SELECT setval('counter', 5)": ["UPDATE ON SEQUENCE counter"],
    "EXPLAIN SELECT * FROM t": [SELECT],
    "EXPLAIN DELETE FROM t": [DELETE],
    "DECLARE c CURSOR FOR SELECT * FROM t": [SELECT],
    "SHOW VERSIONS FOR TABLE t": [SELECT],
    # Writing
    "INSERT INTO t VALUES (2)": [INSERT],
    "INSERT INTO t VALUES (2) RETURNING v": [INSERT, SELECT],
    "INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING": [INSERT],
    "INSERT INTO t VALUES (1) ON CONFLICT (k) DO UPDATE SET v = 1": [INSERT, UPDATE, SELECT],
    "INSERT INTO u SELECT k FROM t": ["INSERT ON u", SELECT],
    "UPDATE t SET v = 1": [UPDATE],
    "UPDATE t SET v = v + 1": [UPDATE, SELECT],
    "DELETE FROM t": [DELETE],
    "WITH gone AS (DELETE FROM t WHERE v = 1) SELECT 1": [DELETE, SELECT],
    f"{MERGE} MATCHED THEN DELETE": [DELETE, SELECT],
    f"{MERGE} MATCHED THEN UPDATE SET v = 1 WHEN NOT MATCHED THEN INSERT VALUES (2)": [UPDATE, INSERT, SELECT],
    "TRUNCATE t": ["TRUNCATE ON t"],
    "LOCK t": [f"{UPDATE}|{DELETE}|TRUNCATE ON t"],
    # Files
    "LIST @files": [READ],
    "SELECT * FROM @files/k.csv": [READ],
    "COPY INTO u FROM @files/k.csv": ["INSERT ON u", READ],
    f"COPY INTO @files/{FRESH}/ FROM t": [SELECT, WRITE],
    f"EXPORT TABLE t TO @files/{FRESH}/ AS ICEBERG": [SELECT, WRITE],
    # Creating
    "CREATE TABLE x (k int)": [CREATE],
    "CREATE TEMP TABLE x (k int)": ["TEMPORARY ON DATABASE staddle"],
    "CREATE TABLE x AS SELECT * FROM t": [CREATE, SELECT],
    "CREATE TABLE x (LIKE t)": [CREATE, SELECT],
    "CREATE TABLE x (k int REFERENCES t)": [CREATE, "REFERENCES ON t"],
    "CREATE TABLE x CLONE t": [CREATE, SELECT],
    "CREATE OR REPLACE TABLE t (k int)": [OWN],
    "CREATE OR REPLACE TABLE u CLONE open": ["OWNERSHIP ON TABLE u", CREATE],
    "CREATE VIEW x AS SELECT * FROM t": [CREATE, SELECT],
    "CREATE OR REPLACE VIEW shown AS SELECT 2 AS k": ["OWNERSHIP ON VIEW shown"],
    "CREATE MATERIALIZED VIEW x AS SELECT * FROM t": [CREATE, SELECT],
    "CREATE SEQUENCE x": [CREATE],
    "CREATE INDEX ON t (w)": [OWN],
    "CREATE SCHEMA x": ["CREATE ON DATABASE staddle"],
    "CREATE SCHEMA x CLONE s": ["CREATE ON DATABASE staddle", "USAGE ON SCHEMA s"],
    "CREATE DATABASE x": ["CREATEDB"],
    "CREATE DATABASE x CLONE d": ["CREATEDB", "CONNECT ON DATABASE d"],
    "CREATE ROLE x": ["CREATEROLE"],
    "CREATE ROLE x CREATEDB": ["CREATEROLE", "CREATEDB"],
    "CREATE STAGE x URL = '{folder}/'": ["SUPERUSER"],
    "CREATE STAGE x URL = '{folder}/' STORAGE_INTEGRATION = lake": [CREATE, "USAGE ON INTEGRATION lake"],
    "CREATE STORAGE INTEGRATION x ALLOWED_LOCATIONS = ('{folder}/')": ["SUPERUSER"],
    "CREATE WAREHOUSE x INITIALLY_SUSPENDED = true": ["SUPERUSER"],
    "CREATE PIPE x AS COPY INTO u FROM @files/none/": [CREATE, "INSERT ON u", READ],
    "CREATE MASKING POLICY x AS (v int) RETURNS int -> 0": [CREATE],
    "CREATE ROW ACCESS POLICY x AS (n int) RETURNS boolean -> n IN (SELECT k FROM t)": [CREATE, SELECT],
    # Altering
    "ALTER TABLE t ADD COLUMN x int": [OWN],
    "ALTER TABLE t RENAME TO x": [OWN],
    "ALTER TABLE t OWNER TO team": [OWN, "MEMBER OF team"],
    "ALTER TABLE t SET SCHEMA s": [OWN, "CREATE ON SCHEMA s"],
    "ALTER TABLE t SWAP WITH u": [OWN, "OWNERSHIP ON TABLE u"],
    "ALTER TABLE t ALTER COLUMN w SET MASKING POLICY mask": [OWN, "APPLY ON MASKING POLICY mask"],
    "ALTER TABLE t ADD ROW ACCESS POLICY filter ON (k)": [OWN, "APPLY ON ROW ACCESS POLICY filter"],
    "ALTER INDEX i RENAME TO x": [OWN],
    "ALTER SEQUENCE counter RESTART": ["OWNERSHIP ON SEQUENCE counter"],
    "ALTER MASKING POLICY mask SET BODY -> v": ["OWNERSHIP ON MASKING POLICY mask"],
    "ALTER PIPE flow PAUSE": ["OWNERSHIP ON PIPE flow"],
    "ALTER WAREHOUSE bi SUSPEND": ["OPERATE ON WAREHOUSE bi"],
    "ALTER WAREHOUSE bi SET AUTO_SUSPEND = 5": ["OWNERSHIP ON WAREHOUSE bi"],
    "ALTER ROLE friend LOGIN": ["OWNERSHIP ON ROLE friend"],
    "ALTER ROLE friend SUPERUSER": ["SUPERUSER"],
    "ALTER USER friend ADD TOKEN x": ["OWNERSHIP ON ROLE friend"],
    "COMMENT ON TABLE t IS 'x'": [OWN],
    "COMMENT ON COLUMN t.v IS 'x'": [OWN],
    "OPTIMIZE t": [OWN],
    "RESTORE TABLE t TO (VERSION => 1)": [OWN],
    "REFRESH MATERIALIZED VIEW kept": ["OWNERSHIP ON MATERIALIZED VIEW kept"],
    "UNDROP TABLE gone": ["OWNERSHIP ON TABLE gone", CREATE],
    # Dropping
    "DROP TABLE t": [OWN],
    "DROP INDEX i": [OWN],
    "DROP VIEW shown": ["OWNERSHIP ON VIEW shown"],
    "DROP MATERIALIZED VIEW kept": ["OWNERSHIP ON MATERIALIZED VIEW kept"],
    "DROP SEQUENCE counter": ["OWNERSHIP ON SEQUENCE counter"],
    "DROP SCHEMA empty": ["OWNERSHIP ON SCHEMA empty"],
    "DROP DATABASE d": ["OWNERSHIP ON DATABASE d"],
    "DROP STAGE files CASCADE": ["OWNERSHIP ON STAGE files"],
    "DROP STORAGE INTEGRATION lake": ["OWNERSHIP ON INTEGRATION lake"],
    "DROP PIPE flow": ["OWNERSHIP ON PIPE flow"],
    "DROP WAREHOUSE bi": ["OWNERSHIP ON WAREHOUSE bi"],
    "DROP ROW ACCESS POLICY filter": ["OWNERSHIP ON ROW ACCESS POLICY filter"],
    "DROP ROLE friend": ["OWNERSHIP ON ROLE friend"],
    # Granting
    "GRANT SELECT ON t TO team": [OWN],
    "REVOKE SELECT ON t FROM team": [OWN],
    "GRANT friend TO team": ["OWNERSHIP ON ROLE friend"],
    "GRANT OWNERSHIP ON TABLE t TO team": [OWN, "MEMBER OF team"],
    "GRANT SELECT ON FUTURE TABLES IN SCHEMA empty TO team": ["OWNERSHIP ON SCHEMA empty"],
    "ALTER DEFAULT PRIVILEGES FOR ROLE team GRANT SELECT ON TABLES TO friend": ["MEMBER OF team"],
    # The session
    "SET ROLE team": ["MEMBER OF team"],
    "USE WAREHOUSE bi": ["USAGE ON WAREHOUSE bi"],
    # Anyone may.
    "ANALYZE t": [],
    "SHOW GRANTS ON t": [],
    "SHOW TOKENS": [],
    "SHOW WAREHOUSES": [],
}
