"""Results tables from any source: read, checked, merged and written."""

from complab.stats.reading.reader import merge_tables, read_table
from complab.stats.reading.writer import write_table

__all__ = ["merge_tables", "read_table", "write_table"]
