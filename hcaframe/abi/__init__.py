"""The vocabulary of verbs: constants and value types, with no behaviour."""
