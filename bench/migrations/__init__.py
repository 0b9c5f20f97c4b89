"""How what earlier releases stored is read today. docs/formats.md describes each step."""
