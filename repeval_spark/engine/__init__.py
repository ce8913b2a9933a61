"""Tables, scans, and the planner that works out which scans a set of summaries takes."""
