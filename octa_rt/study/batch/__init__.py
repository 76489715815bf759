"""Many scans: on this computer, on a Dask cluster, or as an instrument writes them."""
