"""Reading and writing CSV, workbooks and Parquet."""
