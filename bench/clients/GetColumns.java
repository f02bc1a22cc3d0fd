import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.StringJoiner;

/** Takes a URL and tables. For each table, prints the seconds that getColumns took, then the columns it gave. */
public class GetColumns {
    public static void main(String[] words) throws SQLException {
        try (Connection db = DriverManager.getConnection(words[0], System.getenv("PGUSER"), System.getenv("PGPASSWORD"))) {
            DatabaseMetaData metadata = db.getMetaData();
            for (int i = 1; i < words.length; i++) {
                StringJoiner names = new StringJoiner(" ");
                long started = System.nanoTime();
                try (ResultSet columns = metadata.getColumns(null, "public", words[i], "%")) {
                    while (columns.next()) {
                        names.add(columns.getString("COLUMN_NAME"));
                    }
                }
                System.out.println((System.nanoTime() - started) / 1e9 + " " + names);
            }
        }
    }
}
