"""From a `Dataset` to a table of blocks: column roles, snapshots, row keys and scans."""
