"""The elementary functions, each defined once for every backend."""
