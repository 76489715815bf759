"""The model sets that ship with the package, one folder each."""
