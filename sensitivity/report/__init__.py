"""The report: a page, and tables for a paper. It only reads a result."""
