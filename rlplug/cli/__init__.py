"""The command line is a thin layer over the functions of the package."""
