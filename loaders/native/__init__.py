"""All of the C. Each job has a file, and one more for each instruction set."""
