import java.io.StringReader;
import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;
import org.postgresql.PGConnection;

/** The cases of test_jdbc.py. Each runs on a new connection and prints one line: its name, then "ok" or its fault. */
public class Jdbc {
    public static void main(String[] arguments) throws Exception {
        for (String name : arguments) {
            String verdict = "ok";
            try (Connection db = DriverManager.getConnection(System.getenv("URL"))) {
                Jdbc.class.getDeclaredMethod(name, Connection.class).invoke(null, db);
            } catch (java.lang.reflect.InvocationTargetException failure) {
                Throwable cause = failure.getCause();
                verdict = cause + " at " + Arrays.stream(cause.getStackTrace())
                    .filter(frame -> frame.getMethodName().equals(name)).findFirst().orElseThrow();
            }
            System.out.println(name + " " + verdict.replace('\n', ' '));
        }
    }

    static void describesTheServer(Connection db) throws SQLException {
        DatabaseMetaData meta = db.getMetaData();
        equal("PostgreSQL", meta.getDatabaseProductName());
        equal(Connection.TRANSACTION_READ_COMMITTED, db.getTransactionIsolation());
        equal(Connection.TRANSACTION_READ_COMMITTED, meta.getDefaultTransactionIsolation());
        equal(63, meta.getMaxTableNameLength());
        equal(32, meta.getMaxColumnsInIndex());
        equal(true, meta.getSQLKeywords().contains("ilike"));
        equal(true, db.isValid(10));
        db.setSchema("archive");
        equal("archive", db.getSchema());
    }

    static void listsSchemasAndTables(Connection db) throws SQLException {
        DatabaseMetaData meta = db.getMetaData();
        equal(true, rows(meta.getCatalogs(), "TABLE_CAT").contains(db.getCatalog()));
        expect(meta.getSchemas(), "TABLE_SCHEM", "archive", "information_schema", "pg_catalog", "public", "system");
        expect(meta.getTables(null, null, "%", new String[] {"TABLE"}), "TABLE_NAME TABLE_TYPE REMARKS",
            "old_orders|TABLE|null", "customers|TABLE|null", "orders|TABLE|One row for each sale");
        expect(meta.getTables(null, "public", "%", new String[] {"VIEW"}), "TABLE_NAME TABLE_TYPE", "names|VIEW");
        expect(meta.getTables(null, "system", "query%", new String[] {"VIEW"}), "TABLE_NAME", "query_history");
    }

    static void listsColumns(Connection db) throws SQLException {
        expect(db.getMetaData().getColumns(null, "public", "orders", "%"),
            "COLUMN_NAME TYPE_NAME COLUMN_SIZE DECIMAL_DIGITS IS_NULLABLE IS_AUTOINCREMENT REMARKS",
            "id|bigserial|19|0|NO|YES|null", "customer_id|int4|10|0|YES|NO|null",
            "amount|numeric|12|2|NO|NO|In euros", "placed_at|timestamptz|35|6|YES|NO|null");
    }

    static void listsPrimaryKeys(Connection db) throws SQLException {
        DatabaseMetaData meta = db.getMetaData();
        expect(meta.getPrimaryKeys(null, "public", "orders"), "COLUMN_NAME KEY_SEQ PK_NAME", "id|1|orders_pkey");
        expect(meta.getBestRowIdentifier(null, "public", "orders", 0, true), "COLUMN_NAME", "id");
    }

    static void listsForeignKeys(Connection db) throws SQLException {
        String columns = "FKTABLE_NAME FKCOLUMN_NAME PKTABLE_NAME PKCOLUMN_NAME DELETE_RULE PK_NAME";
        String key = "orders|customer_id|customers|id|" + DatabaseMetaData.importedKeyNoAction + "|customers_pkey";
        expect(db.getMetaData().getImportedKeys(null, "public", "orders"), columns, key);
        expect(db.getMetaData().getExportedKeys(null, "public", "customers"), columns, key);
    }

    static void listsIndexes(Connection db) throws SQLException {
        expect(db.getMetaData().getIndexInfo(null, "public", "orders", false, true),
            "INDEX_NAME COLUMN_NAME NON_UNIQUE ASC_OR_DESC", "orders_pkey|id|f|A", "orders_by_time|placed_at|t|A");
    }

    static void listsTypes(Connection db) throws SQLException {
        List<String> types = rows(db.getMetaData().getTypeInfo(), "TYPE_NAME DATA_TYPE");
        equal(true, types.containsAll(List.of("numeric|" + Types.NUMERIC, "_int4|" + Types.ARRAY)));
        expect(db.getMetaData().getUDTs(null, "public", "%", new int[] {Types.DISTINCT}), "TYPE_NAME");
    }

    static void listsRoutines(Connection db) throws SQLException {
        expect(db.getMetaData().getFunctions(null, "public", "%"), "FUNCTION_NAME");
        expect(db.getMetaData().getProcedures(null, "public", "%"), "PROCEDURE_NAME");
    }

    static void listsPrivileges(Connection db) throws SQLException {
        DatabaseMetaData meta = db.getMetaData();
        String mine = meta.getUserName() + "|SELECT";
        equal(true, rows(meta.getTablePrivileges(null, "public", "orders"), "GRANTEE PRIVILEGE").contains(mine));
        equal(true, rows(meta.getColumnPrivileges(null, "public", "orders", "id"), "GRANTEE PRIVILEGE").contains(mine));
    }

    static void describesAResult(Connection db) throws SQLException {
        ResultSetMetaData meta = db.prepareStatement("SELECT id, amount AS a, id + 1 FROM orders").getMetaData();
        equal("a numeric 12 2", meta.getColumnLabel(2) + " " + meta.getColumnTypeName(2) + " "
            + meta.getPrecision(2) + " " + meta.getScale(2));
        equal("orders", meta.getTableName(2));
        equal(ResultSetMetaData.columnNoNulls, meta.isNullable(2));
        equal(true, meta.isAutoIncrement(1));
        equal("", meta.getTableName(3));
    }

    /** The driver names a statement on its fifth run, and then asks for binary results. */
    static void keepsValuesPastTheSwitchToBinary(Connection db) throws SQLException {
        db.createStatement().execute("CREATE TEMPORARY TABLE kinds (run int, n bigint, d numeric(30, 10), f float8,"
            + " s text, b boolean, day date, local timestamp, at timestamptz, u uuid)");
        List<Object> values = List.of(9007199254740993L, new BigDecimal("-12345678901234567890.0123456789"), 0.1,
            "Zo\u00eb", true, LocalDate.of(1999, 12, 31), LocalDateTime.parse("1969-07-20T20:17:40.000001"),
            OffsetDateTime.parse("2030-01-02T03:04:05.678+05:30"), UUID.randomUUID());
        PreparedStatement insert = db.prepareStatement("INSERT INTO kinds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
        PreparedStatement select = db.prepareStatement("SELECT * FROM kinds WHERE run = ?");
        for (int run = 0; run < 12; run++) {
            boolean nulls = run == 2 || run == 11;
            insert.setInt(1, run);
            for (int i = 0; i < values.size(); i++) insert.setObject(i + 2, nulls ? null : values.get(i));
            equal(1, insert.executeUpdate());
            select.setInt(1, run);
            ResultSet row = select.executeQuery();
            equal(true, row.next());
            for (int i = 0; i < values.size(); i++) {
                Object sent = values.get(i);
                if (sent instanceof OffsetDateTime at) sent = at.withOffsetSameInstant(ZoneOffset.UTC);
                equal(nulls ? null : sent, row.getObject(i + 2, sent.getClass()));
            }
        }
    }

    static void bindsArraysAndOldStyleTimes(Connection db) throws SQLException {
        PreparedStatement select = db.prepareStatement(
            "SELECT array_agg(id ORDER BY id), min(placed_at) FROM orders WHERE id = ANY(?) AND placed_at >= ?");
        Timestamp first = Timestamp.from(Instant.parse("2030-01-02T03:04:05Z"));
        for (int run = 0; run < 8; run++) {
            select.setArray(1, db.createArrayOf("int8", new Long[] {1L, 2L, 3L}));
            select.setTimestamp(2, first);
            ResultSet row = select.executeQuery();
            row.next();
            equal(List.of(1L, 3L), List.of((Long[]) row.getArray(1).getArray()));
            equal(first, row.getTimestamp(2));
        }
    }

    static void runsBatches(Connection db) throws SQLException {
        db.createStatement().execute("CREATE TEMPORARY TABLE batched (n int PRIMARY KEY)");
        db.setAutoCommit(false);
        PreparedStatement insert = db.prepareStatement("INSERT INTO batched VALUES (?)");
        for (int n = 1; n <= 300; n++) {
            insert.setInt(1, n);
            insert.addBatch();
        }
        equal(Collections.nCopies(300, 1), Arrays.stream(insert.executeBatch()).boxed().toList());
        db.commit();
        for (int n : new int[] {301, 7, 302}) {
            insert.setInt(1, n);
            insert.addBatch();
        }
        fails("23505", insert::executeBatch);
        db.rollback();
        expect(db.createStatement().executeQuery("SELECT count(*), sum(n) FROM batched"), "count sum", "300|45150");
    }

    static void returnsGeneratedKeys(Connection db) throws SQLException {
        db.createStatement().execute("CREATE TEMPORARY TABLE keyed (id serial, s text)");
        PreparedStatement insert = db.prepareStatement("INSERT INTO keyed (s) VALUES (?)", new String[] {"id"});
        for (String text : List.of("a", "b")) {
            insert.setString(1, text);
            insert.addBatch();
        }
        insert.executeBatch();
        expect(insert.getGeneratedKeys(), "id", "1", "2");
    }

    static void fetchesInPieces(Connection db) throws SQLException {
        db.setAutoCommit(false);
        db.setReadOnly(true);
        Statement statement = db.createStatement();
        statement.setFetchSize(100);
        ResultSet series = statement.executeQuery("SELECT n FROM generate_series(1, 1050) AS n ORDER BY n");
        for (int n = 1; n <= 1050; n++) {
            equal(true, series.next());
            equal(n, series.getInt(1));
            if (n == 150) expect(db.createStatement().executeQuery("SELECT count(*) FROM orders"), "count", "3");
        }
        equal(false, series.next());
        statement.setMaxRows(2);
        expect(statement.executeQuery("SELECT id FROM orders ORDER BY id"), "id", "1", "2");
        fails("25006", () -> statement.execute("DELETE FROM orders"));
    }

    static void setsIsolationAndSavepoints(Connection db) throws SQLException {
        db.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
        db.setAutoCommit(false);
        equal(Connection.TRANSACTION_REPEATABLE_READ, db.getTransactionIsolation());
        Savepoint before = db.setSavepoint();
        equal(3, db.createStatement().executeUpdate("DELETE FROM orders"));
        db.rollback(before);
        expect(db.createStatement().executeQuery("SELECT count(*) FROM orders"), "count", "3");
    }

    static void timesOut(Connection db) throws SQLException {
        Statement statement = db.createStatement();
        statement.setQueryTimeout(1);
        fails("57014", () -> statement.executeQuery(System.getenv("ENDLESS")));
        expect(db.createStatement().executeQuery("SELECT 1 AS n"), "n", "1");
    }

    static void copiesIn(Connection db) throws Exception {
        db.createStatement().execute("CREATE TEMPORARY TABLE copied (n int)");
        var copier = db.unwrap(PGConnection.class).getCopyAPI();
        equal(2L, copier.copyIn("COPY copied FROM STDIN", new StringReader("1\n2\n")));
        expect(db.createStatement().executeQuery("SELECT sum(n) FROM copied"), "sum", "3");
    }

    interface Action {
        void run() throws SQLException;
    }

    static void fails(String sqlstate, Action action) {
        try {
            action.run();
        } catch (SQLException error) {
            equal(sqlstate, error.getSQLState());
            return;
        }
        throw new AssertionError("expected error " + sqlstate);
    }

    static void equal(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) throw new AssertionError("expected " + expected + ", got " + actual);
    }

    static void expect(ResultSet result, String columns, String... expected) throws SQLException {
        equal(List.of(expected), rows(result, columns));
    }

    static List<String> rows(ResultSet result, String columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (result.next()) {
            StringJoiner row = new StringJoiner("|");
            for (String column : columns.split(" ")) row.add(result.getString(column));
            rows.add(row.toString());
        }
        return rows;
    }
}
