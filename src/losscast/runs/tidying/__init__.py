"""Raw frames to one typed log: columns, units, derived quantities, and the run of each row."""
