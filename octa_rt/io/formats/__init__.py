"""One module for each file format. Each opens a file as a `Stored` array, reading only its header."""
