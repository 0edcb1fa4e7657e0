"""The science of fairrec: arrays in, arrays out. Nothing here touches Spark, Airflow, Delta or files."""
