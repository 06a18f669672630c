"""For each kind of record, the section of a report that shows it."""
