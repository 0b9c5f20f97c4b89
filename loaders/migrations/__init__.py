"""How what earlier releases stored is read today. docs/reference/stored-formats.md describes each step.

Each module is imported by the part that opens its kind of store, so this one imports nothing.
"""
