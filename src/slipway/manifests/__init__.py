"""Reading and writing YAML and JSON files, as kubectl does."""
