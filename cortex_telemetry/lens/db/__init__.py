"""The SQLite file: its schema, its connections and its writer."""
