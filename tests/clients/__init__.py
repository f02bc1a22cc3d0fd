"""Stock clients, used as their users use them. What the tests expect is what PostgreSQL answers."""
