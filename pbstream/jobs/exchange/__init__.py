"""The rounds that put a job's records in another order, or in partitions.

Tasks leave *runs* of records. For each `Order`, *deals* cut the runs into a *piece* for each
*bucket*, which is a range of that order. Each bucket is then put in order by itself.
"""
