"""File operations in a journal: state machine, recorder, player and hints."""
