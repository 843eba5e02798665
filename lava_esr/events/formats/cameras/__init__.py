"""The formats that cameras and their makers' tools write, each with a specification."""
