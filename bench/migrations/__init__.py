"""How what earlier releases stored is read today. docs/reference/stored-formats.md describes each step."""
