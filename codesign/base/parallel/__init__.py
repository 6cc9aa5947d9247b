"""Jobs that run here, on a pool of processes or on a Dask cluster, and are never done twice."""
