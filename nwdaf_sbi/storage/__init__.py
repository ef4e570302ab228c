"""An NF's state: documents, files and queued messages, in SQLite or PostgreSQL."""
