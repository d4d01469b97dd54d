"""The functions that make a dataset: from files, from memory and from other libraries."""
