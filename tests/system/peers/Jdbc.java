import java.sql.*;

/** Takes a JDBC URL and a statement that runs for a long time. Prints what each step gave. */
public class Jdbc {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0], "app", "anything")) {
            PreparedStatement doubled = connection.prepareStatement("SELECT 2 * ?");
            int sum = 0;
            for (int number = 1; number <= 10; number++) { // PostgreSQL's driver prepares at the fifth use
                doubled.setInt(1, number);
                ResultSet rows = doubled.executeQuery();
                rows.next();
                sum += rows.getInt(1);
            }
            System.out.println(sum);

            Statement slow = connection.createStatement();
            new Thread(() -> {
                try {
                    Thread.sleep(2000);
                    slow.cancel();
                } catch (Exception error) {
                    error.printStackTrace();
                }
            }).start();
            try {
                slow.execute(arguments[1]);
            } catch (SQLException error) {
                System.out.println(error.getSQLState());
            }
        }
    }
}
