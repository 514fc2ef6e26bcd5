"""C for processors: its costs, its printer, and how Python compiles and runs it."""
