"""`omline align`: every series under some paths, once, into one folder."""
