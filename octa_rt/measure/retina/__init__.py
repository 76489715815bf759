"""What is measured only in an eye: the FAZ, the ETDRS sectors, the plexuses and the crossings."""
