"""A result as a web page, as figures and in a notebook."""
