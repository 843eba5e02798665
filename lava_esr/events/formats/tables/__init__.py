"""Events in general-purpose files, where the columns, units and sensor may have to be inferred."""
