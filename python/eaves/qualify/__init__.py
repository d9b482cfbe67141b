"""`eaves qualify`: is each row of a workload supported, right and fast on this machine?"""
