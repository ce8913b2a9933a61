"""What is known of a subject before any row is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Roles:
    columns: frozenset[str]  # among vector, id, time, label and cluster
    embedding: str = ""  # what the user calls them, for messages
    label: str = ""
    slices: tuple[str, ...] = ()
    fractional_label: bool = False
    random: bool = False  # a baseline's draw

    def has(self, column: str) -> bool:
        return column in self.columns
