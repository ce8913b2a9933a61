"""Everything that touches Spark: sessions, sources, snapshots, and Spark as one kind of table."""
